# Asked again when the code or the checkout's HEAD changes, so that an idle build has nothing to do.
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
    -P ${CMAKE_CURRENT_SOURCE_DIR}/commit.cmake
  DEPENDS ${inputs} ${libraries} VERBATIM)
add_library(carat_commit STATIC ${commit_source})

target_link_libraries(carat PRIVATE carat_commit)
target_sources(carat PRIVATE attest.cpp bench.cpp child.cpp flags.cpp ladder.cpp measure.cpp
  peer.cpp picture.cpp replay.cpp report.cpp sweep.cpp system.cpp table.cpp turns.cpp twins.cpp)
