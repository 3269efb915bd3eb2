get_target_property(cuda_sources carat_cuda SOURCES)
if("absent.cpp" IN_LIST cuda_sources)
  return()
endif()
find_package(CUDAToolkit REQUIRED)

set(cuda_libraries carat::engine carat::cuda CUDA::cudart_static)
carat_test(cuda_steps SOURCES targets.cpp LIBRARIES carat_step_tests ${cuda_libraries})
carat_test(cuda_engine SOURCES targets.cpp LIBRARIES carat_engine_tests ${cuda_libraries})
