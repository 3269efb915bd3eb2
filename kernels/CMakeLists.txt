find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(xsimd REQUIRED)

carat_library(kernels
  cpu/attend_step.cpp
  cpu/backend.cpp
  cpu/candidates.cpp
  cpu/experts_step.cpp
  cpu/instruction_sets.cpp
  cpu/product_steps.cpp
  cpu/residency.cpp
  cpu/row_steps.cpp
  cpu/system.cpp
  cpu/team.cpp
  cpu/topology.cpp
  cpu/workspace.cpp)
target_link_libraries(carat_kernels PRIVATE OpenMP::OpenMP_CXX)
# Only the headers: Debian's xsimd target also names xtl, which is neither needed nor installed.
target_include_directories(carat_kernels SYSTEM PRIVATE
  $<TARGET_PROPERTY:xsimd,INTERFACE_INCLUDE_DIRECTORIES>)

# Compiles cpu/isa/<name>.cpp with its own flags. It is optimised in every build type, so that no
# copy of a shared inline function is left in it. Only the multiply-adds that the source spells out
# are fused, so that a row's bits do not depend on which instance of a template computed it.
# Sanitizers would slow it many times over, and see little: its buffers are parts of large mappings.
function(carat_instruction_set name)
  target_sources(carat_kernels PRIVATE cpu/isa/${name}.cpp)
  set_source_files_properties(cpu/isa/${name}.cpp PROPERTIES
    COMPILE_OPTIONS "-O3;-ffp-contract=off;-fno-sanitize=all;${ARGN}")
endfunction()

carat_instruction_set(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c)
  carat_instruction_set(avx2 ${avx2})
  carat_instruction_set(avx_vnni ${avx2} -mavxvnni)
  # GCC 12 takes the undefined vectors in its own intrinsics for mistakes.
  carat_instruction_set(avx512 ${avx2} -mavx512f -mavx512cd -mavx512dq -mavx512bw -mavx512vl
    -mavx512vnni -Wno-uninitialized $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  carat_instruction_set(neon -march=armv8.2-a+dotprod)
endif()

add_subdirectory(dense)
add_subdirectory(split)
