# The language level and warnings that all of carat's own code is compiled with.
function(carat_compile_settings target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF POSITION_INDEPENDENT_CODE ON
    CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wpedantic;$<$<BOOL:${CARAT_WERROR}>:-Werror>>")
  if(CMAKE_UNITY_BUILD AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # GCC then takes every source for a header, where an unnamed namespace would be a mistake.
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-Wno-subobject-linkage>)
  endif()
  # Private headers are included by their path from the root, public ones as "carat/...".
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${target} PRIVATE fmt::fmt)
endfunction()

# The libraries that users link, and all that the engine is made of, each before those that it needs.
# hub and media are optional, and use only the engine's public symbols.
set(carat_public hub media engine kernels gguf)
set(carat_parts engine text kernels cuda gguf)

# Defines the archive carat_<name>, known as carat::<name>, with this folder's public headers. That
# name may go to a shared library instead, but not among the tests, which use private symbols.
function(carat_library name)
  add_library(carat_${name} STATIC ${ARGN})
  if(NOT BUILD_SHARED_LIBS OR CARAT_TESTS OR NOT name IN_LIST carat_public)
    add_library(carat::${name} ALIAS carat_${name})
  endif()
  set_target_properties(carat_${name} PROPERTIES EXPORT_NAME ${name})
  carat_compile_settings(carat_${name})
  target_link_libraries(carat_${name} PUBLIC carat::base)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/include)
    target_include_directories(carat_${name} PUBLIC
      $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
  endif()
endfunction()
