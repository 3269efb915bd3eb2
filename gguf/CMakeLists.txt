carat_library(gguf
  file.cpp identify.cpp layout.cpp parser.cpp printable.cpp shards.cpp system.cpp value.cpp
  writer.cpp)
