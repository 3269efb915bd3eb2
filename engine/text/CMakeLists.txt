# Everything between text and tokens. It needs no weights and no backend.
find_package(nlohmann_json REQUIRED)

carat_library(text
  call_parser.cpp chat_format.cpp encoder.cpp json.cpp merge_table.cpp reply_builder.cpp
  reply_parser.cpp sampler.cpp spelling_table.cpp tool_format.cpp utf8.cpp vocabulary.cpp
  constraint/constraint.cpp constraint/grammar.cpp constraint/keywords.cpp constraint/lexicon.cpp
  constraint/matcher.cpp constraint/notation.cpp constraint/numbers.cpp constraint/pattern.cpp
  constraint/schema.cpp)
target_include_directories(carat_text PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/engine/include>)
target_link_libraries(carat_text
  PUBLIC carat::gguf
  PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
