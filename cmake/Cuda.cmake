# Enables CUDA and sets carat_has_cuda, if the toolkit is there and works with the host compiler.
include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  unset(CMAKE_CUDA_COMPILER CACHE)  # so that the next configuration looks again
  find_program(carat_nvcc NAMES $ENV{CUDACXX} nvcc NO_CACHE)
  if(carat_nvcc)
    message(WARNING
      "Building for the CPU only: ${carat_nvcc} cannot compile a test program. Usually it rejects "
      "this C++ compiler or glibc as too new. Set CUDAHOSTCXX to a compiler that it supports, such "
      "as CUDAHOSTCXX=g++-13, or install a newer CUDA toolkit, and remove the build folder.")
  endif()
  return()
endif()

# Code for sm_80 runs on all of Ampere and Ada; cards after Hopper compile its PTX when they start.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
endif()
enable_language(CUDA)
# CMake learnt these in 3.25.2; Debian 12 has 3.25.1.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
find_package(CUDAToolkit 12 REQUIRED)
set(carat_has_cuda TRUE)
