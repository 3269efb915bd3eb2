find_package(nlohmann_json REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)
find_path(EIGEN_INCLUDE_DIR unsupported/Eigen/FFT PATH_SUFFIXES eigen3 REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
# By path, as the name of its CMake target differs between versions, and a cross build finds none.
find_path(UTFCPP_INCLUDE_DIR utf8.h PATH_SUFFIXES utf8cpp REQUIRED)

# Everything between text and tokens. It needs no weights and no backend.
carat_library(text
  text/audio_pieces.cpp
  text/bpe.cpp
  text/chat_format.cpp
  text/json.cpp
  text/reply_builder.cpp
  text/tool_format.cpp
  text/utf8.cpp
  text/vocabulary.cpp
  sampling/sampler.cpp
  sampling/grammar/answer_grammar.cpp
  sampling/grammar/automaton.cpp
  sampling/grammar/conjunction.cpp
  sampling/grammar/constraint.cpp
  sampling/grammar/grammar.cpp
  sampling/grammar/matcher.cpp
  sampling/grammar/negation.cpp
  sampling/grammar/number_rules.cpp
  sampling/grammar/pattern.cpp
  sampling/grammar/references.cpp
  sampling/grammar/schema.cpp
  sampling/grammar/schema_compiler.cpp
  sampling/grammar/value_rules.cpp)
target_include_directories(carat_text SYSTEM PRIVATE ${UTFCPP_INCLUDE_DIR})
target_link_libraries(carat_text
  PUBLIC carat::gguf
  PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

carat_library(engine
  audio.cpp
  chat.cpp
  history.cpp
  image.cpp
  model.cpp
  scheduler.cpp
  sequence.cpp
  tokenizer.cpp
  kv/cache_folder.cpp
  kv/page_table.cpp
  kv/prefix_cache.cpp
  kv/session_file.cpp
  kv/system.cpp
  memory/fit.cpp
  memory/op_offload.cpp
  memory/placement.cpp
  model/config.cpp
  model/drafter_file.cpp
  model/fingerprint.cpp
  model/gemma4.cpp
  model/op_profile.cpp
  model/program_builder.cpp
  model/stages.cpp
  model/tensors.cpp
  model/weights.cpp
  multimodal/audio_frames.cpp
  multimodal/audio_graph.cpp
  multimodal/encoder.cpp
  multimodal/encoder_cache.cpp
  multimodal/media_spans.cpp
  multimodal/mmproj.cpp
  multimodal/resize.cpp
  multimodal/vision_graph.cpp
  runtime/disk_cache.cpp
  runtime/generator.cpp
  runtime/loaded_model.cpp
  runtime/model_drafters.cpp
  runtime/model_runner.cpp
  runtime/saved_session.cpp
  runtime/scheduler_policy.cpp
  runtime/scheduler_thread.cpp
  runtime/sequence_state.cpp
  runtime/step_loop.cpp
  sampling/speculative/drafter.cpp
  sampling/speculative/ngram_drafter.cpp)
target_include_directories(carat_engine SYSTEM PRIVATE ${EIGEN_INCLUDE_DIR} ${XXHASH_INCLUDE_DIR})
target_link_libraries(carat_engine
  PRIVATE carat::cuda carat::gguf carat::kernels carat::text OpenMP::OpenMP_CXX Threads::Threads)

# Downloads and media files need libraries that carat::engine does without.
if(CARAT_HUB OR CARAT_PROGRAM OR CARAT_C OR CARAT_PYTHON)
  add_subdirectory(hub)
endif()
if(CARAT_MEDIA OR CARAT_PROGRAM OR CARAT_C OR CARAT_PYTHON)
  add_subdirectory(media)
endif()
add_subdirectory(bindings)
