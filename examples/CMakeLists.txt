if(NOT TARGET carat_engine OR NOT EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/synth/CMakeLists.txt)
  return()
endif()

add_subdirectory(synth)

find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(carat
  main.cpp
  command_line.cpp
  bench/bench.cpp
  bench/measure.cpp
  bench/report.cpp
  common/files.cpp
  common/models.cpp
  common/progress.cpp
  common/terminal.cpp
  common/unicode.cpp
  logits/logits.cpp
  synth/synth.cpp
  tokenize/tokenize.cpp)
carat_compile_settings(carat)
target_link_libraries(carat PRIVATE carat::engine carat_twin CLI11::CLI11 nlohmann_json::nlohmann_json)
# The program spends its time in the library; optimising its own code further only slows the build.
target_compile_options(carat PRIVATE -O1)
set_source_files_properties(command_line.cpp PROPERTIES
  COMPILE_DEFINITIONS CARAT_VERSION="${PROJECT_VERSION}")
