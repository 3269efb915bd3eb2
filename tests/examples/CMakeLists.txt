carat_test_cases(demo SOURCES demo/chat_test.cpp demo/tool_test.cpp LIBRARIES carat_test_models)
carat_test(demo
  SOURCES ../engine/cpu_targets.cpp demo/vocabulary_test.cpp
  LIBRARIES carat_demo_tests carat::kernels)

# Built here too, so that every run of the tests shows that it compiles.
add_executable(ask ${PROJECT_SOURCE_DIR}/examples/downstream/ask.cpp)
carat_compile_settings(ask)
target_link_libraries(ask PRIVATE carat::engine)

if(NOT TARGET carat)
  return()
endif()

# These run the program as its users do.
set(names
  bench
  chat
  commands
  companions
  download
  drafting
  images
  kernels
  other_writers
  run)
if(CARAT_HAS_SERVER)
  list(APPEND names openai replicas schemas serve serve_images soak)
endif()
# `./run test` installs openai and jsonschema in the first folder, and gguf in the second.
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
