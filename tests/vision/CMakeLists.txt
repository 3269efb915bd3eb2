# The cases that every backend must pass. A program that links them defines targets().
add_library(carat_vision_tests OBJECT encoder_test.cpp)
carat_compile_settings(carat_vision_tests)
target_link_libraries(carat_vision_tests PUBLIC carat_test_main carat_test_models)
target_compile_options(carat_vision_tests PRIVATE -O1)

carat_test(vision
  SOURCES ../engine/cpu_targets.cpp files_test.cpp memory_test.cpp
  LIBRARIES carat_vision_tests carat::kernels)

get_target_property(cuda_sources carat_cuda SOURCES)
if(NOT "absent.cpp" IN_LIST cuda_sources)
  find_package(CUDAToolkit REQUIRED)
  carat_test(cuda_vision
    SOURCES ../cuda/targets.cpp
    LIBRARIES carat_vision_tests carat::cuda carat::kernels CUDA::cudart_static)
endif()
