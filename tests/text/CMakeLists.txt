carat_test(text
  SOURCES chat_format_test.cpp constraint_test.cpp sampler_test.cpp tools_test.cpp vocabulary_test.cpp
  LIBRARIES carat::text)
carat_test(chat SOURCES chat_test.cpp LIBRARIES carat::engine carat_twin)
