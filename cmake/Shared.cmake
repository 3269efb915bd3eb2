# A shared library for each public target. Each has its own hidden copy of the parts that it needs,
# and exports only what its headers declare.

# The parts use each other's private symbols, so among themselves they link the archives.
foreach(part IN LISTS carat_parts)
  foreach(property LINK_LIBRARIES INTERFACE_LINK_LIBRARIES)
    get_target_property(links carat_${part} ${property})
    string(REPLACE "carat::" "carat_" links "${links}")
    set_target_properties(carat_${part} PROPERTIES ${property} "${links}")
  endforeach()
endforeach()

# Appends a linker pattern for each class and free function that a header declares at the start of
# a line. A class's nested types, which alone begin with a capital, stay hidden.
function(carat_find_exports header result)
  set(patterns ${${result}})
  file(STRINGS ${header} lines REGEX "^([a-zA-Z[]|}  // namespace)")
  foreach(line IN LISTS lines)
    if(line MATCHES "^namespace ([a-z_:]+) {")
      string(APPEND scope "${CMAKE_MATCH_1}::")
    elseif(line MATCHES "^}  // namespace ([a-z_:]+)")
      string(REGEX REPLACE "${CMAKE_MATCH_1}::$" "" scope "${scope}")
    elseif(line MATCHES "^(class|struct) ([A-Za-z0-9]+) .*{")
      set(class ${scope}${CMAKE_MATCH_2})
      list(APPEND patterns "${class}::[!A-Z]*" "${class}::${CMAKE_MATCH_2}*" "*?for?${class}")
    elseif(line MATCHES "^[^=(]* ([a-z_0-9]+)\\(")
      list(APPEND patterns "${scope}${CMAKE_MATCH_1}[!a-z_0-9]*")
    endif()
  endforeach()
  set(${result} ${patterns} PARENT_SCOPE)
endfunction()

function(carat_shared_library name folder)
  set(target carat_${name}_shared)
  add_library(${target} SHARED $<TARGET_OBJECTS:carat_${name}>)
  if(NOT TARGET carat::${name})
    add_library(carat::${name} ALIAS ${target})
  endif()
  set_target_properties(${target} PROPERTIES OUTPUT_NAME carat_${name} EXPORT_NAME ${name}
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target} PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/${folder}/include>)
  target_link_libraries(${target} PRIVATE carat_${name} PUBLIC carat::base ${ARGN})
  if(APPLE)
    return()
  endif()

  file(GLOB headers CONFIGURE_DEPENDS gguf/include/carat/error.h ${folder}/include/carat/*.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})
  foreach(header IN LISTS headers)
    carat_find_exports(${header} exports)
  endforeach()
  set(script ${PROJECT_BINARY_DIR}/${name}.exports)
  file(CONFIGURE OUTPUT ${script} CONTENT [[{ global: extern "C++" { @exports@; }; local: *; };]])
  target_link_options(${target} PRIVATE LINKER:--version-script=${script})
  set_target_properties(${target} PROPERTIES LINK_DEPENDS ${script})
endfunction()

carat_shared_library(gguf gguf)
carat_shared_library(kernels kernels/api carat_gguf_shared)
carat_shared_library(engine engine carat_gguf_shared)
