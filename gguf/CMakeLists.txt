# carat/error.h, which every library throws from.
add_library(carat_base INTERFACE)
add_library(carat::base ALIAS carat_base)
set_target_properties(carat_base PROPERTIES EXPORT_NAME base)
target_include_directories(carat_base INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)

carat_library(gguf
  file.cpp identify.cpp layout.cpp parser.cpp printable.cpp shards.cpp system.cpp value.cpp
  writer.cpp)
