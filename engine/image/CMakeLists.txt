find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

target_sources(carat_engine PRIVATE image.cpp stretch.cpp)
target_include_directories(carat_engine SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
