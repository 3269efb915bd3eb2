add_subdirectory(synth)

find_package(CLI11 REQUIRED)
find_package(CURL 7.62 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(libedit REQUIRED IMPORTED_TARGET libedit)

add_executable(carat
  main.cpp
  command_line.cpp
  chat/answer.cpp
  chat/chat.cpp
  chat/image_file.cpp
  chat/interrupt.cpp
  chat/line_editor.cpp
  chat/session.cpp
  chat/text_file.cpp
  common/digest.cpp
  common/files.cpp
  common/progress.cpp
  common/terminal.cpp
  common/unicode.cpp
  hub/cache.cpp
  hub/download.cpp
  hub/http.cpp
  hub/hub.cpp
  hub/names.cpp
  hub/settings.cpp
  inspect/inspect.cpp
  logits/logits.cpp
  options/companions.cpp
  options/flags.cpp
  options/models.cpp
  pull/pull.cpp
  serve/flags.cpp
  synth/synth.cpp
  tokenize/tokenize.cpp)
carat_compile_settings(carat)
add_subdirectory(bench)
add_subdirectory(image)
target_link_libraries(carat PRIVATE
  carat::engine carat::gguf carat_codecs carat_twin
  CLI11::CLI11 CURL::libcurl nlohmann_json::nlohmann_json OpenSSL::Crypto PkgConfig::libedit
  Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(carat PRIVATE CARAT_VERSION="${PROJECT_VERSION}")
# The program spends its time in the library; optimising its own code further only slows the build.
target_compile_options(carat PRIVATE -O1)

pkg_check_modules(httplib IMPORTED_TARGET cpp-httplib>=0.11)
if(httplib_FOUND AND httplib_VERSION VERSION_LESS 0.19)
  target_sources(carat PRIVATE
    serve/acceptor.cpp
    serve/access.cpp
    serve/connection.cpp
    serve/field.cpp
    serve/http.cpp
    serve/images.cpp
    serve/requests.cpp
    serve/responses.cpp
    serve/serve.cpp
    serve/service.cpp)
  target_link_libraries(carat PRIVATE PkgConfig::httplib)
  set(CARAT_HAS_SERVER TRUE PARENT_SCOPE)
else()
  target_sources(carat PRIVATE serve/absent.cpp)
endif()

# The program looks for the bundled models in ../share/carat, whether installed or not.
set_target_properties(carat PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/carat)
foreach(name carat-demo.gguf carat-demo-draft.gguf)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/demo/${name} ${PROJECT_BINARY_DIR}/share/carat/${name}
    SYMBOLIC COPY_ON_ERROR)
endforeach()
