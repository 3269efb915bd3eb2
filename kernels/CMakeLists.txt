find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(xsimd REQUIRED)

carat_library(kernels
  cpu/attention.cpp
  cpu/backend.cpp
  cpu/matmul.cpp
  cpu/moe.cpp
  cpu/residency.cpp
  cpu/row_ops.cpp
  cpu/system.cpp
  cpu/work_stealing.cpp
  cpu/workspace.cpp
  cpu/encoder/attention.cpp
  cpu/encoder/backend.cpp
  cpu/encoder/conformer.cpp
  cpu/encoder/matmul.cpp
  cpu/encoder/row_ops.cpp
  split/backend.cpp
  split/plan.cpp)
target_link_libraries(carat_kernels PRIVATE OpenMP::OpenMP_CXX)
# Only the headers: Debian's xsimd target also names xtl, which is neither needed nor installed.
get_target_property(xsimd_headers xsimd INTERFACE_INCLUDE_DIRECTORIES)
target_include_directories(carat_kernels SYSTEM PRIVATE ${xsimd_headers})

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

# carat/kernels.h stands above both backends, though it shares the CPU's library.
target_sources(carat_kernels PRIVATE
  api/arguments.cpp api/kernels.cpp api/reference.cpp api/runner.cpp)
target_include_directories(carat_kernels PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/api/include>)
target_link_libraries(carat_kernels PUBLIC carat::gguf PRIVATE carat::cuda)

if(carat_has_cuda)
  target_sources(carat_kernels PRIVATE api/gpu.cpp)
  target_include_directories(carat_kernels SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  target_compile_definitions(carat_kernels PRIVATE CARAT_HAS_CUDA)
endif()
