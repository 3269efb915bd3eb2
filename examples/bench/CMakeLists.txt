# Asked at every build, as a commit changes no file. The result is rewritten only if it differs.
set(commit_source ${CMAKE_CURRENT_BINARY_DIR}/commit.cpp)
add_custom_target(carat_find_commit
  COMMAND ${CMAKE_COMMAND} -Dsource=${PROJECT_SOURCE_DIR} -Doutput=${commit_source}
    -P ${CMAKE_CURRENT_SOURCE_DIR}/commit.cmake
  BYPRODUCTS ${commit_source} VERBATIM)
add_library(carat_commit STATIC ${commit_source})
add_dependencies(carat_commit carat_find_commit)

target_link_libraries(carat PRIVATE carat_commit)
target_sources(carat PRIVATE attest.cpp bench.cpp child.cpp flags.cpp ladder.cpp measure.cpp
  peer.cpp picture.cpp replay.cpp report.cpp sweep.cpp system.cpp table.cpp turns.cpp twins.cpp)
