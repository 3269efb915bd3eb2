# What every library shares: carat/error.h, carat/export.h and the flags that the headers need.
add_library(carat_base INTERFACE)
add_library(carat::base ALIAS carat_base)
set_target_properties(carat_base PROPERTIES EXPORT_NAME base)
target_include_directories(carat_base INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_compile_options(carat_base INTERFACE
  $<$<COMPILE_LANGUAGE:CXX>:${carat_standard_library_flags}>)

carat_library(gguf file.cpp layout.cpp parser.cpp printable.cpp system.cpp value.cpp writer.cpp)
