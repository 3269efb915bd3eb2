# These run the program as its users do.
find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)

foreach(name chat commands download run)
  add_test(NAME program_${name} COMMAND Python3::Interpreter -B -m unittest test_${name}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(program_${name} PROPERTIES ENVIRONMENT CARAT=$<TARGET_FILE:carat>)
endforeach()

# Built here too, so that every run of the tests shows that it compiles.
add_executable(ask ${PROJECT_SOURCE_DIR}/examples/downstream/ask.cpp)
carat_compile_settings(ask)
target_link_libraries(ask PRIVATE carat::engine)
