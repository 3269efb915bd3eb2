# With -Dfmt_DIR set to this folder, fmt is used as headers alone. The system's compiled library is
# of no use for another processor or another standard library.
if(NOT TARGET fmt::fmt)
  add_library(fmt::fmt INTERFACE IMPORTED)
  target_compile_definitions(fmt::fmt INTERFACE FMT_HEADER_ONLY)
endif()
