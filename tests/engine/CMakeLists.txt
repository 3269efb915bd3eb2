find_package(Threads REQUIRED)

add_library(carat_test_models STATIC compare.cpp models.cpp)
carat_compile_settings(carat_test_models)
target_link_libraries(carat_test_models PUBLIC carat::engine carat_synthetic Threads::Threads)
target_compile_definitions(carat_test_models PRIVATE CARAT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

add_executable(write_reference_models model/write_reference_models.cpp)
carat_compile_settings(write_reference_models)
target_link_libraries(write_reference_models PRIVATE carat_test_models)

add_executable(time_resume time_resume.cpp)
carat_compile_settings(time_resume)
target_compile_options(time_resume PRIVATE -O0)
target_link_libraries(time_resume PRIVATE carat::engine)
add_test(NAME time_resume
  COMMAND time_resume ${PROJECT_SOURCE_DIR}/examples/demo/carat-demo.gguf 200 1)

carat_test_cases(engine
  SOURCES
    chat_test.cpp
    disk_cache_test.cpp
    memory/split_test.cpp
    model/comparison_test.cpp
    model/logits_test.cpp
    multimodal/image_logits_test.cpp
    runtime/generator_test.cpp
    sampling/mtp_drafter_test.cpp
    sampling/speculative_test.cpp
    scheduler_test.cpp
    sequence_test.cpp
    session_test.cpp
  LIBRARIES carat_test_models)
carat_test(engine
  SOURCES compatibility_test.cpp cpu_targets.cpp kv/pages_test.cpp runtime/runtime_test.cpp
    runtime/process_test.cpp runtime/step_loop_test.cpp
  LIBRARIES carat_engine_tests carat::cuda carat::kernels)
carat_test(engine_allocations
  SOURCES cpu_targets.cpp runtime/allocation_test.cpp
  LIBRARIES carat_test_models carat::kernels)

carat_test(files
  SOURCES memory/fit_test.cpp model/loader_test.cpp model/variants_test.cpp
  LIBRARIES carat_test_models carat::cuda)
carat_test(draft
  SOURCES model/drafter_file_test.cpp sampling/draft_policy_test.cpp
  LIBRARIES carat_test_models carat::kernels)

carat_test(text
  SOURCES
    sampling/grammar_test.cpp
    sampling/sampler_test.cpp
    text/chat_format_test.cpp
    text/tools_test.cpp
    text/vocabulary_test.cpp
  LIBRARIES carat::text)
# For sampling/measure_schemas.py.
add_executable(walk_schemas sampling/walk_schemas.cpp)
carat_compile_settings(walk_schemas)
target_link_libraries(walk_schemas PRIVATE carat::text)

carat_test(chat SOURCES text/chat_test.cpp LIBRARIES carat::engine carat_synthetic)

carat_test(image
  SOURCES multimodal/audio_test.cpp multimodal/image_test.cpp multimodal/prompt_test.cpp
  LIBRARIES carat::engine carat::text)
if(TARGET carat_media)
  target_sources(test_image PRIVATE media/decode_test.cpp media/sound_test.cpp)
  target_link_libraries(test_image PRIVATE carat_media PkgConfig::carat_sound)
endif()

carat_test_cases(vision
  SOURCES multimodal/audio_encoder_test.cpp multimodal/encoder_test.cpp
  LIBRARIES carat_test_models)
carat_test(vision
  SOURCES cpu_targets.cpp multimodal/files_test.cpp multimodal/memory_test.cpp
  LIBRARIES carat_vision_tests carat::kernels)
