# These run the program as its users do.
find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)

set(names bench chat commands companions download drafting images run)
if(CARAT_HAS_SERVER)
  list(APPEND names openai replicas schemas serve serve_images soak)
endif()
# The server's tests need openai and jsonschema, which `./run test` installs here.
set(packages
  ${PROJECT_BINARY_DIR}/venv/lib/python${Python3_VERSION_MAJOR}.${Python3_VERSION_MINOR}/site-packages)

foreach(name ${names})
  add_test(NAME program_${name} COMMAND Python3::Interpreter -B -m unittest test_${name}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(program_${name} PROPERTIES
    ENVIRONMENT "CARAT=$<TARGET_FILE:carat>;PYTHONPATH=${packages}")
endforeach()

# Built here too, so that every run of the tests shows that it compiles.
add_executable(ask ${PROJECT_SOURCE_DIR}/examples/downstream/ask.cpp)
carat_compile_settings(ask)
target_link_libraries(ask PRIVATE carat::engine)
