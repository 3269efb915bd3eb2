find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)

get_property(objects GLOBAL PROPERTY carat_wide_yardsticks)
list(JOIN objects ":" objects)
add_test(NAME program_kernels COMMAND Python3::Interpreter -B -m unittest test_kernels
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
set_property(TEST program_kernels PROPERTY ENVIRONMENT
  CARAT=$<TARGET_FILE:carat> PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/examples
  NM=${CMAKE_NM} WIDE_OBJECTS=${objects})
