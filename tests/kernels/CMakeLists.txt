carat_test_cases(op
  SOURCES
    api_test.cpp
    attention_rig.cpp
    attention_test.cpp
    ends_test.cpp
    harness.cpp
    matmul_test.cpp
    moe_test.cpp
    reference.cpp
  LIBRARIES carat::kernels Eigen3::Eigen)

carat_test(kernels
  SOURCES blocks_test.cpp cpu_memory_test.cpp cpu_targets.cpp cpu_threads_test.cpp
  LIBRARIES carat_op_tests)
# Spinning between these thousands of tiny batches would starve tests that run beside them.
set_tests_properties(kernels PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)

# The linker keeps one copy of an inline function, and a copy compiled for a wide instruction set
# would crash other processors. So those objects may define no function that the linker can see.
add_test(NAME kernels_isolation COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM}
  "-DOBJECTS=$<FILTER:$<TARGET_OBJECTS:carat_kernels>,INCLUDE,/isa/>"
  -P ${CMAKE_CURRENT_SOURCE_DIR}/isolation.cmake)
