carat_test(gguf SOURCES reader_test.cpp shards_test.cpp writer_test.cpp LIBRARIES carat::gguf)
