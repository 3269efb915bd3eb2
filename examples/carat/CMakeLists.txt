find_package(Boost 1.74 CONFIG REQUIRED)
find_package(CLI11 REQUIRED)
find_package(CURL REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_path(UTFCPP_INCLUDE_DIR utf8.h PATH_SUFFIXES utf8cpp REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(libedit REQUIRED IMPORTED_TARGET libedit)

add_executable(carat
  main.cpp
  bench/bench.cpp
  bench/comparison.cpp
  bench/flags.cpp
  bench/ladder.cpp
  bench/llama_bench.cpp
  bench/process.cpp
  bench/profile.cpp
  bench/provenance.cpp
  bench/table.cpp
  bench/workload.cpp
  chat/answer.cpp
  chat/chat.cpp
  chat/conversation.cpp
  chat/keyboard.cpp
  chat/paths.cpp
  cli/cache_commands.cpp
  cli/command_line.cpp
  cli/files.cpp
  cli/flags.cpp
  cli/inspect.cpp
  cli/llama_flags.cpp
  cli/models.cpp
  cli/terminal.cpp
  cli/token_commands.cpp
  cli/watch.cpp
  server/access.cpp
  server/anthropic_request.cpp
  server/anthropic_response.cpp
  server/block_writer.cpp
  server/common_fields.cpp
  server/form.cpp
  server/http.cpp
  server/inference.cpp
  server/json.cpp
  server/media.cpp
  server/monitoring.cpp
  server/openai_request.cpp
  server/openai_response.cpp
  server/responses_request.cpp
  server/responses_response.cpp
  server/routes.cpp
  server/serve.cpp
  server/transcription_request.cpp
  server/transcription_response.cpp
  synth/synth.cpp)
carat_compile_settings(carat)
add_subdirectory(bench/kernels)
add_subdirectory(check)
add_subdirectory(server/page)
target_link_libraries(carat PRIVATE
  carat::engine carat::gguf carat_hub carat_media carat_synthetic
  CLI11::CLI11 CURL::libcurl nlohmann_json::nlohmann_json OpenSSL::Crypto PkgConfig::libedit
  Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(carat SYSTEM PRIVATE ${UTFCPP_INCLUDE_DIR})
target_compile_definitions(carat PRIVATE CARAT_VERSION="${PROJECT_VERSION}")
# The program spends its time in the library; optimising its own code further only slows the build.
target_compile_options(carat PRIVATE -O1)

# Boost.Beast is slow to compile, so it stays out of the unity build. Only its headers are used.
set_source_files_properties(server/http.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# Older versions of Asio would otherwise use std::result_of, which libc++ has removed.
target_compile_definitions(carat PRIVATE BOOST_ASIO_HAS_STD_INVOKE_RESULT)
target_link_libraries(carat PRIVATE Boost::headers ZLIB::ZLIB)

# The program looks for the bundled models in ../share/carat, whether installed or not.
set_target_properties(carat PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# The commit that benchmarks report. It is asked again when the code or the checkout's HEAD changes,
# so that an idle build has nothing to do.
set(commit_source ${CMAKE_CURRENT_BINARY_DIR}/commit.cpp)
execute_process(COMMAND git rev-parse --path-format=absolute --git-path logs/HEAD
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  OUTPUT_VARIABLE head_log OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
file(GLOB_RECURSE inputs ${PROJECT_SOURCE_DIR}/examples/*.cpp)
if(EXISTS "${head_log}")
  list(APPEND inputs ${head_log})
endif()
list(TRANSFORM carat_parts PREPEND carat_ OUTPUT_VARIABLE libraries)
add_custom_command(OUTPUT ${commit_source}
  COMMAND ${CMAKE_COMMAND} -Dsource=${PROJECT_SOURCE_DIR} -Doutput=${commit_source}
    -P ${CMAKE_CURRENT_SOURCE_DIR}/bench/commit.cmake
  DEPENDS ${inputs} ${libraries} VERBATIM)
add_library(carat_commit STATIC ${commit_source})

target_link_libraries(carat PRIVATE carat_commit)
