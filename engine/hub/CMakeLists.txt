find_package(CURL 7.62 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

add_library(carat_hub STATIC
  cache.cpp
  http.cpp
  hub.cpp
  inventory.cpp
  names.cpp
  ollama.cpp
  repository.cpp
  system.cpp
  usability.cpp)
carat_compile_settings(carat_hub)
target_compile_definitions(carat_hub PRIVATE CARAT_VERSION="${PROJECT_VERSION}")
target_include_directories(carat_hub SYSTEM PRIVATE ${UTFCPP_INCLUDE_DIR})
target_compile_options(carat_hub PRIVATE -O1)
target_link_libraries(carat_hub
  PRIVATE carat::engine carat::gguf CURL::libcurl nlohmann_json::nlohmann_json OpenSSL::Crypto)
