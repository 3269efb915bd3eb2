# The public face of carat::kernels. It stands above both backends, though it shares the CPU's
# library.
target_sources(carat_kernels PRIVATE
  arguments.cpp attention.cpp public_reference.cpp reference.cpp runner.cpp selection.cpp
  weight_kernels.cpp)
target_include_directories(carat_kernels PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(carat_kernels PUBLIC carat::gguf PRIVATE carat::cuda)

if(carat_has_cuda)
  target_sources(carat_kernels PRIVATE gpu.cpp)
  target_include_directories(carat_kernels SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
else()
  target_sources(carat_kernels PRIVATE gpu_absent.cpp)
endif()
