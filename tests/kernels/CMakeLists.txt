# The cases that every backend must pass. Whoever links them defines targets(), of targets.h.
add_library(carat_step_tests OBJECT
  attend_test.cpp
  attention_rig.cpp
  ends_test.cpp
  experts_test.cpp
  harness.cpp
  product_test.cpp
  public_test.cpp
  reference.cpp)
carat_compile_settings(carat_step_tests)
target_link_libraries(carat_step_tests PUBLIC carat::kernels PRIVATE carat_test_main Eigen3::Eigen)
target_compile_options(carat_step_tests PRIVATE -O1)

carat_test(kernels
  SOURCES blocks_test.cpp cpu_memory_test.cpp cpu_targets.cpp cpu_threads_test.cpp
  LIBRARIES carat_step_tests)
# Spinning between these thousands of tiny batches would starve tests that run beside them.
set_tests_properties(kernels PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)

# The linker keeps one copy of an inline function, and a copy compiled for a wide instruction set
# would crash other processors. So those objects may define no function that the linker can see.
add_test(NAME kernels_isolation COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM}
  "-DOBJECTS=$<FILTER:$<TARGET_OBJECTS:carat_kernels>,INCLUDE,/isa/>"
  -P ${CMAKE_CURRENT_SOURCE_DIR}/isolation.cmake)
