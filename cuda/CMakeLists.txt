if(NOT carat_has_cuda)
  carat_library(cuda absent.cpp)
  return()
endif()

find_package(OpenMP REQUIRED COMPONENTS CXX)

set(kernel_sources
  encoder/launch.cu launch.cu launch_attention.cu launch_matmul.cu launch_persistent.cu
  launch_tiled_matmul.cu)
set_source_files_properties(${kernel_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# Hopper's own instructions need the architecture 90a, which CMake 3.25 does not know.
add_library(carat_cuda_wgmma OBJECT launch_wgmma.cu)
carat_compile_settings(carat_cuda_wgmma)
target_link_libraries(carat_cuda_wgmma PRIVATE carat::base)
if(CMAKE_CUDA_ARCHITECTURES MATCHES "90|all|native")
  set_target_properties(carat_cuda_wgmma PROPERTIES CUDA_ARCHITECTURES OFF)
  target_compile_options(carat_cuda_wgmma PRIVATE -gencode=arch=compute_90a,code=sm_90a)
endif()

carat_library(cuda
  backend.cpp blas.cpp executor.cpp hardware.cpp layout.cpp planner.cpp runtime.cpp staging.cpp
  upload.cpp weights.cpp workspace.cpp encoder/backend.cpp encoder/memory.cpp ${kernel_sources}
  $<TARGET_OBJECTS:carat_cuda_wgmma>)
foreach(target carat_cuda carat_cuda_wgmma)
  set_target_properties(${target} PROPERTIES CUDA_STANDARD 20 CUDA_RUNTIME_LIBRARY None)
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;\
--expt-relaxed-constexpr;$<$<BOOL:${CARAT_WERROR}>:--Werror=all-warnings>>")
endforeach()
target_compile_definitions(carat_cuda PRIVATE CARAT_CUDA_LIBRARIES="${CUDAToolkit_LIBRARY_DIR}")
# The static runtime opens the driver only when first called, so carat starts on machines without.
target_link_libraries(carat_cuda PRIVATE CUDA::cudart_static OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
