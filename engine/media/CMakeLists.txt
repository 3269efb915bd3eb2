find_package(GIF 5.2 REQUIRED)
find_package(JPEG REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(PNG 1.6.32 REQUIRED)
pkg_check_modules(carat_webp REQUIRED IMPORTED_TARGET libwebp libwebpdemux)
pkg_check_modules(carat_sound REQUIRED IMPORTED_TARGET GLOBAL libmpg123 sndfile soxr)
find_path(STB_INCLUDE_DIR stb_image.h PATH_SUFFIXES stb REQUIRED)

carat_library(media
  bmp.cpp decode.cpp gif.cpp jpeg.cpp media.cpp orientation.cpp png.cpp sound.cpp webp.cpp)
target_include_directories(carat_media SYSTEM PRIVATE ${STB_INCLUDE_DIR})
target_link_libraries(carat_media
  PUBLIC carat::engine
  PRIVATE GIF::GIF JPEG::JPEG PNG::PNG PkgConfig::carat_sound PkgConfig::carat_webp)
# stb leaves the rest of a short palette as it finds it, and pixels may index that.
set_source_files_properties(bmp.cpp PROPERTIES COMPILE_OPTIONS -ftrivial-auto-var-init=pattern)
