include(CheckLanguage)
if(CARAT_CUDA)
  check_language(CUDA)
endif()
if(NOT CARAT_CUDA OR NOT CMAKE_CUDA_COMPILER)
  carat_library(cuda absent.cpp)
  set(carat_has_cuda FALSE PARENT_SCOPE)
  return()
endif()
set(carat_has_cuda TRUE PARENT_SCOPE)

# Code for sm_80 runs on all of Ampere and Ada; cards after Hopper compile its PTX when they start.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
endif()
enable_language(CUDA)
# CMake learnt these in 3.25.2; Debian 12 has 3.25.1.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
find_package(CUDAToolkit 12 REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

set(kernel_sources
  encoder/launch.cu launch.cu launch_attention.cu launch_matmul.cu launch_resident.cu)
set_source_files_properties(${kernel_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
carat_library(cuda
  backend.cpp blas.cpp executor.cpp hardware.cpp layout.cpp planner.cpp runtime.cpp staging.cpp
  weights.cpp workspace.cpp encoder/backend.cpp encoder/memory.cpp ${kernel_sources})
set_target_properties(carat_cuda PROPERTIES CUDA_STANDARD 20 CUDA_RUNTIME_LIBRARY None)
target_compile_definitions(carat_cuda PRIVATE CARAT_CUDA_LIBRARIES="${CUDAToolkit_LIBRARY_DIR}")
target_compile_options(carat_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;\
--expt-relaxed-constexpr;$<$<BOOL:${CARAT_WERROR}>:--Werror=all-warnings>>")
# The static runtime opens the driver only when first called, so carat starts on machines without.
target_link_libraries(carat_cuda PRIVATE CUDA::cudart_static OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
