carat_test(files
  SOURCES fit_test.cpp loader_test.cpp variants_test.cpp
  LIBRARIES carat_test_models carat::cuda)

if(NOT TARGET carat)
  return()
endif()

# Files that others' tools wrote. `./run test` puts the gguf package in python/.
find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)
add_test(NAME program_files COMMAND Python3::Interpreter -B -m unittest -v test_other_writers
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(program_files PROPERTIES ENVIRONMENT
  "CARAT=$<TARGET_FILE:carat>;PYTHONPATH=${PROJECT_BINARY_DIR}/python:${PROJECT_SOURCE_DIR}/tests/examples")
