find_package(Eigen3 REQUIRED NO_MODULE)

target_sources(carat PRIVATE cases.cpp kernels.cpp report.cpp roofline.cpp run_case.cpp)

# What needs OpenMP or CUDA is apart, so that the rest of the program is compiled without them.
add_library(carat_ceilings STATIC processor.cpp)
carat_compile_settings(carat_ceilings)
target_link_libraries(carat_ceilings PRIVATE carat::kernels carat_synthetic OpenMP::OpenMP_CXX)
target_compile_options(carat_ceilings PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O1>)
target_link_libraries(carat PRIVATE carat_ceilings carat::kernels)
if(carat_has_cuda)
  target_sources(carat_ceilings PRIVATE gpu_ceilings.cu)
  set_target_properties(carat_ceilings PROPERTIES CUDA_STANDARD 20 CUDA_RUNTIME_LIBRARY None)
  target_compile_definitions(carat_ceilings PRIVATE CARAT_HAS_CUDA)
  target_link_libraries(carat_ceilings PRIVATE CUDA::cudart_static)
endif()

# Compiles isa/<source>.cpp to define <set>_<source>, fully optimised in every build type.
function(carat_baseline set source)
  set(target carat_${set}_${source})
  add_library(${target} OBJECT isa/${source}.cpp)
  carat_compile_settings(${target})
  target_link_libraries(${target} PRIVATE Eigen3::Eigen)
  target_compile_definitions(${target} PRIVATE
    CARAT_DEFINES=${set}_${source} Eigen=Eigen_${set} NDEBUG)
  target_compile_options(${target} PRIVATE -O2 -g0 -ffp-contract=fast -fno-sanitize=all ${ARGN})
  if(NOT set STREQUAL portable)
    set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)  # one lint will do
    set_property(GLOBAL APPEND PROPERTY carat_wide_baselines $<TARGET_OBJECTS:${target}>)
  endif()
  target_sources(carat_ceilings PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()

carat_baseline(portable loops)
carat_baseline(portable eigen)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma)
  # GCC 12 takes the undefined vectors in its own intrinsics for mistakes.
  set(avx512 ${avx2} -mavx512f -mavx512dq -mavx512bw -mavx512vl
    -Wno-uninitialized $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  carat_baseline(avx2 loops ${avx2})
  carat_baseline(avx2 eigen ${avx2})
  carat_baseline(avx_vnni loops ${avx2} -mavxvnni)
  carat_baseline(avx512 loops ${avx512} -mavx512vnni)
  carat_baseline(avx512 eigen ${avx512})
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  carat_baseline(neon loops -march=armv8.2-a+dotprod)
endif()
