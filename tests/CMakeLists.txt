find_package(Catch2 REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)

add_library(carat_test_main STATIC support/main.cpp)
carat_compile_settings(carat_test_main)
target_compile_options(carat_test_main PRIVATE -O0)  # optimising Catch2 itself takes a minute
target_link_libraries(carat_test_main PUBLIC Catch2::Catch2)
target_compile_definitions(carat_test_main PUBLIC CARAT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

# One executable and one CTest test. It exits with 77, reported as skipped, for lack of hardware.
function(carat_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(test_${name} ${arg_SOURCES})
  carat_compile_settings(test_${name})
  target_link_libraries(test_${name} PRIVATE carat_test_main ${arg_LIBRARIES})
  # Tests spend their time in the library; optimising their own code only slows the build.
  target_compile_options(test_${name} PRIVATE -O1)
  add_test(NAME ${name} COMMAND test_${name})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

# Cases that every backend must pass. A test that links them says which backends those are.
function(carat_test_cases name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_library(carat_${name}_tests OBJECT ${arg_SOURCES})
  carat_compile_settings(carat_${name}_tests)
  target_link_libraries(carat_${name}_tests PUBLIC carat_test_main ${arg_LIBRARIES})
  target_compile_options(carat_${name}_tests PRIVATE -O1)
endfunction()

carat_test(gguf
  SOURCES gguf/reader_test.cpp gguf/shards_test.cpp gguf/writer_test.cpp
  LIBRARIES carat::gguf)
add_subdirectory(kernels)
add_subdirectory(engine)
add_subdirectory(examples)
add_subdirectory(fuzz)
if(carat_has_cuda)
  add_subdirectory(cuda)
endif()

# Tests with this label read only the source tree, so one build of several needs to run them.
add_test(NAME docs COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/docs/test_docs.py)
add_test(NAME layout COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/docs/test_layout.py)
set_tests_properties(docs layout PROPERTIES LABELS source_tree
  ENVIRONMENT "CXX=${CMAKE_CXX_COMPILER};CXXFLAGS=${carat_standard_library_flags}")
