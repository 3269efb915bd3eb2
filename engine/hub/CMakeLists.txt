find_package(CURL 7.62 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

add_library(carat_hub STATIC
  cache.cpp
  download.cpp
  http.cpp
  hub.cpp
  names.cpp
  settings.cpp)
carat_compile_settings(carat_hub)
target_compile_definitions(carat_hub PRIVATE CARAT_VERSION="${PROJECT_VERSION}")
target_compile_options(carat_hub PRIVATE -O1)
target_link_libraries(carat_hub
  PRIVATE carat::engine carat::gguf CURL::libcurl nlohmann_json::nlohmann_json OpenSSL::Crypto)
