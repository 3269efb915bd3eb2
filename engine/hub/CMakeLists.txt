find_package(CURL 7.62 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(nlohmann_json REQUIRED)

carat_library(hub
  cache.cpp
  http.cpp
  hub.cpp
  inventory.cpp
  load.cpp
  names.cpp
  ollama.cpp
  repository.cpp
  system.cpp
  usability.cpp)
target_compile_definitions(carat_hub
  PRIVATE CARAT_VERSION="${PROJECT_VERSION}" CARAT_INSTALL_PREFIX="${CMAKE_INSTALL_PREFIX}")
target_include_directories(carat_hub SYSTEM PRIVATE ${UTFCPP_INCLUDE_DIR})
target_compile_options(carat_hub PRIVATE -O1)
target_link_libraries(carat_hub
  PUBLIC carat::engine
  PRIVATE carat::gguf CURL::libcurl OpenSSL::Crypto ${CMAKE_DL_LIBS}
    $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

# The hub looks for the bundled models in a share/carat above its code, whether installed or not.
set(demo_folder ${PROJECT_BINARY_DIR}/share/carat)
file(MAKE_DIRECTORY ${demo_folder})
foreach(name carat-demo.gguf carat-demo-draft.gguf)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/examples/demo/${name} ${demo_folder}/${name}
    SYMBOLIC COPY_ON_ERROR)
endforeach()
# Another project's program can be anywhere, so it is told where they are.
target_compile_definitions(carat_hub INTERFACE
  $<INSTALL_INTERFACE:CARAT_DEMO_FOLDER="$<INSTALL_PREFIX>/share/carat">)
if(NOT PROJECT_IS_TOP_LEVEL)
  target_compile_definitions(carat_hub INTERFACE
    $<BUILD_INTERFACE:CARAT_DEMO_FOLDER="${demo_folder}">)
endif()
