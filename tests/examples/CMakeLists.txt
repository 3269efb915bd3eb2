carat_test_cases(demo
  SOURCES demo/chat_test.cpp demo/session_test.cpp demo/tool_test.cpp
  LIBRARIES carat_test_models)
carat_test(demo
  SOURCES ../engine/cpu_targets.cpp demo/vocabulary_test.cpp
  LIBRARIES carat_demo_tests carat::kernels)

# The small examples, and the README's, which is its first block of C++.
function(carat_example name source)
  add_executable(example_${name} ${source})
  carat_compile_settings(example_${name})
  target_compile_options(example_${name} PRIVATE -O0)
  target_link_libraries(example_${name} PRIVATE carat::engine carat::kernels)
endfunction()
foreach(name chat image list_tensors logits many_requests matmul tools)
  carat_example(${name} ${PROJECT_SOURCE_DIR}/examples/${name}.cpp)
endforeach()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md)
file(READ ${PROJECT_SOURCE_DIR}/README.md readme)
string(REGEX MATCH "```cpp\n([^`]*)```" block "${readme}")
file(CONFIGURE OUTPUT readme.cpp CONTENT "@CMAKE_MATCH_1@" @ONLY)
carat_example(readme ${CMAKE_CURRENT_BINARY_DIR}/readme.cpp)
set_target_properties(example_readme PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

if(NOT TARGET carat)
  return()
endif()

carat_example(document_qa ${PROJECT_SOURCE_DIR}/examples/document_qa.cpp)
target_link_libraries(example_document_qa PRIVATE carat::hub carat::media)

# The C API's example and test are C11. test_examples.py runs both.
if(TARGET carat_c)
  enable_language(C)
  add_executable(example_chat_c ${PROJECT_SOURCE_DIR}/examples/chat.c)
  add_executable(test_c ../engine/bindings/c_test.c)
  foreach(target example_chat_c test_c)
    set_target_properties(${target} PROPERTIES C_STANDARD 11 C_EXTENSIONS OFF)
    target_compile_options(${target} PRIVATE
      -Wall -Wextra -Wpedantic -Wstrict-prototypes $<$<BOOL:${CARAT_WERROR}>:-Werror>)
    target_link_libraries(${target} PRIVATE carat::c)
  endforeach()
endif()

carat_test_cases(check SOURCES carat/check_test.cpp
  LIBRARIES carat_check carat_test_models Eigen3::Eigen)
carat_test(check SOURCES ../engine/cpu_targets.cpp LIBRARIES carat_check_tests carat::kernels)

# These run the program as its users do.
set(names
  anthropic
  audio
  bench
  cache_dir
  chat
  check
  commands
  companions
  conversation
  download
  drafting
  examples
  images
  kernels
  llama_flags
  openai
  other_writers
  page
  replicas
  request_fields
  responses
  run
  schemas
  serve
  serve_audio
  serve_images
  soak
  stores)
# `./run test` installs the API clients and jsonschema in the first folder, and gguf in the second.
set(python python${Python3_VERSION_MAJOR}.${Python3_VERSION_MINOR})
set(packages ${PROJECT_BINARY_DIR}/venv/lib/${python}/site-packages:${PROJECT_BINARY_DIR}/python)

foreach(name ${names})
  add_test(NAME program_${name} COMMAND Python3::Interpreter -B -m unittest test_${name}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/carat)
  set_tests_properties(program_${name} PROPERTIES
    ENVIRONMENT "CARAT=$<TARGET_FILE:carat>;PYTHONPATH=${packages}")
endforeach()

get_property(objects GLOBAL PROPERTY carat_wide_baselines)
list(JOIN objects ":" objects)
set_property(TEST program_kernels APPEND PROPERTY ENVIRONMENT NM=${CMAKE_NM} WIDE_OBJECTS=${objects})
