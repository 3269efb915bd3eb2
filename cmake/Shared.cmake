# A shared library for each public target. Each has its own hidden copy of the parts that it needs,
# and exports only what its headers mark with CARAT_EXPORT.

# The parts use each other's private symbols, so among themselves they link the archives.
foreach(part IN LISTS carat_parts)
  foreach(property LINK_LIBRARIES INTERFACE_LINK_LIBRARIES)
    get_target_property(links carat_${part} ${property})
    string(REPLACE "carat::" "carat_" links "${links}")
    set_target_properties(carat_${part} PROPERTIES ${property} "${links}")
  endforeach()
endforeach()

# The standard library's templates ignore hidden visibility, so the linker has to hide them.
set(version_script ${PROJECT_BINARY_DIR}/exports.map)
file(CONFIGURE OUTPUT ${version_script} CONTENT
  [[{ global: _ZN5carat*; _ZNK5carat*; _ZT?N5carat*; local: *; };]])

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
  if(NOT APPLE)
    target_link_options(${target} PRIVATE
      LINKER:--exclude-libs,ALL,--version-script=${version_script})
  endif()
endfunction()

carat_shared_library(gguf gguf)
carat_shared_library(kernels kernels/api carat_gguf_shared)
carat_shared_library(engine engine carat_gguf_shared)
foreach(name hub media)
  if(TARGET carat_${name})
    carat_shared_library(${name} engine/${name} carat_engine_shared)
  endif()
endforeach()
