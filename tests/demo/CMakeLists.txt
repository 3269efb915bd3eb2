# The bundled model's skills, which every backend must show. A program that links them defines the
# function of tests/engine/targets.h.
add_library(carat_demo_tests OBJECT chat_test.cpp tool_test.cpp)
carat_compile_settings(carat_demo_tests)
target_link_libraries(carat_demo_tests PUBLIC carat_test_main carat_test_models)
target_compile_options(carat_demo_tests PRIVATE -O1)

carat_test(demo
  SOURCES ../engine/cpu_targets.cpp vocabulary_test.cpp
  LIBRARIES carat_demo_tests carat::kernels)
