find_package(GIF 5.2 REQUIRED)
find_package(JPEG REQUIRED)
find_package(PNG 1.6.32 REQUIRED)
pkg_check_modules(webp REQUIRED IMPORTED_TARGET libwebp libwebpdemux)
find_path(STB_INCLUDE_DIR stb_image.h PATH_SUFFIXES stb REQUIRED)

add_library(carat_media STATIC bmp.cpp decode.cpp gif.cpp jpeg.cpp orientation.cpp png.cpp webp.cpp)
carat_compile_settings(carat_media)
target_include_directories(carat_media SYSTEM PRIVATE ${STB_INCLUDE_DIR})
target_link_libraries(carat_media PRIVATE carat::engine GIF::GIF JPEG::JPEG PNG::PNG PkgConfig::webp)
# stb leaves the rest of a short palette as it finds it, and pixels may index that.
set_source_files_properties(bmp.cpp PROPERTIES COMPILE_OPTIONS -ftrivial-auto-var-init=pattern)
