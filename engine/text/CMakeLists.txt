# Everything between text and tokens. It needs no weights and no backend.
carat_library(text
  chat_format.cpp encoder.cpp merge_table.cpp reply_parser.cpp sampler.cpp spelling_table.cpp
  utf8.cpp vocabulary.cpp)
target_include_directories(carat_text PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/engine/include>)
target_link_libraries(carat_text PUBLIC carat::gguf)
