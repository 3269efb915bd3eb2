find_package(Threads REQUIRED)

add_library(carat_test_models STATIC compare.cpp models.cpp)
carat_compile_settings(carat_test_models)
target_link_libraries(carat_test_models PUBLIC carat::engine carat_twin Threads::Threads)
target_compile_definitions(carat_test_models PRIVATE CARAT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

# The cases that every backend must pass. A program that links them defines targets.h's function.
add_library(carat_engine_tests OBJECT assistant_test.cpp chat_test.cpp comparison_test.cpp
  draft_test.cpp image_test.cpp logits_test.cpp scheduler_test.cpp sequence_test.cpp split_test.cpp)
carat_compile_settings(carat_engine_tests)
target_link_libraries(carat_engine_tests PUBLIC carat_test_main carat_test_models)
target_compile_options(carat_engine_tests PRIVATE -O1)

carat_test(engine
  SOURCES cpu_targets.cpp pages_test.cpp runtime_test.cpp
  LIBRARIES carat_engine_tests carat::cuda carat::kernels)
carat_test(engine_allocations
  SOURCES allocation_test.cpp cpu_targets.cpp
  LIBRARIES carat_test_models carat::kernels)

add_executable(write_reference_models write_reference_models.cpp)
carat_compile_settings(write_reference_models)
target_link_libraries(write_reference_models PRIVATE carat_test_models)
