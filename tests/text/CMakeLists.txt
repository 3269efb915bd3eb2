carat_test(text
  SOURCES chat_format_test.cpp sampler_test.cpp vocabulary_test.cpp
  LIBRARIES carat::text)
