find_package(Eigen3 REQUIRED NO_MODULE)

target_sources(carat PRIVATE
  cases.cpp kernels.cpp machine.cpp operands.cpp report.cpp roofline.cpp trial.cpp)

# What needs OpenMP or CUDA is apart, so that the rest of the program is compiled without them.
add_library(carat_machines STATIC cpu_machine.cpp)
carat_compile_settings(carat_machines)
target_link_libraries(carat_machines PRIVATE carat::kernels OpenMP::OpenMP_CXX)
target_compile_options(carat_machines PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O1>)
target_link_libraries(carat PRIVATE carat_machines carat::kernels)

if(carat_has_cuda)
  get_directory_property(CMAKE_CUDA_ARCHITECTURES DIRECTORY ${PROJECT_SOURCE_DIR}/cuda
    DEFINITION CMAKE_CUDA_ARCHITECTURES)
  enable_language(CUDA)
  add_library(carat_gpu_loops STATIC gpu_loops.cu)
  set_target_properties(carat_gpu_loops PROPERTIES CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY None
    POSITION_INDEPENDENT_CODE ON)
  target_include_directories(carat_gpu_loops PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(carat_gpu_loops PUBLIC CUDA::cudart_static)
  target_sources(carat_machines PRIVATE gpu_machine.cpp)
  target_link_libraries(carat_machines PRIVATE carat_gpu_loops ${CMAKE_DL_LIBS})
  target_compile_definitions(carat_machines PRIVATE
    CARAT_CUDA_LIBRARIES="${CUDAToolkit_LIBRARY_DIR}")
else()
  target_sources(carat_machines PRIVATE gpu_absent.cpp)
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
  target_sources(carat_machines PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()

carat_baseline(portable loops)
carat_baseline(portable eigen)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma)
  # GCC 12 takes the undefined vectors in its own intrinsics for mistakes.
  set(avx512 ${avx2} -mavx512f -mavx512dq -mavx512bw -mavx512vl -mavx512vnni
    -Wno-uninitialized $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  carat_baseline(avx2 loops ${avx2})
  carat_baseline(avx2 eigen ${avx2})
  carat_baseline(avx_vnni loops ${avx2} -mavxvnni)
  carat_baseline(avx512 loops ${avx512})
  carat_baseline(avx512 eigen ${avx512})
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  carat_baseline(neon loops -march=armv8.2-a+dotprod)
endif()
