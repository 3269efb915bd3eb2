# Writes to `output` a function that names the commit which `source` has checked out.
if(EXISTS ${source}/.git)
  execute_process(COMMAND git describe --always --dirty --abbrev=12 --exclude=*
    WORKING_DIRECTORY ${source} OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if("${commit}" STREQUAL "")
  set(commit unknown)
endif()
file(CONFIGURE OUTPUT ${output} CONTENT [[
namespace carat::cli {
const char* built_commit() { return "@commit@"; }
}
]] @ONLY)
