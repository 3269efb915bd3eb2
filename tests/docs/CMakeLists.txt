find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)

add_test(NAME docs_code COMMAND Python3::Interpreter -B -m unittest test_code
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(docs_code PROPERTIES ENVIRONMENT CXX=${CMAKE_CXX_COMPILER})
