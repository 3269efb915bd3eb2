# What `cmake --install` and `cpack` put in place. Every path within the tree is relative, so it can
# be moved.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

if(BUILD_SHARED_LIBS)
  set(suffix _shared)
  set(libraries carat_engine_shared carat_kernels_shared carat_gguf_shared)
else()
  set(suffix "")
  list(TRANSFORM carat_parts PREPEND carat_ OUTPUT_VARIABLE libraries)
endif()
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/carat)
install(TARGETS carat_base ${libraries} EXPORT carat_targets
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT carat_targets NAMESPACE carat:: FILE carat-targets.cmake
  DESTINATION ${package_folder})

# Each optional library has a file of its own, so that only its users need its dependencies.
set(carat_optional "")
macro(carat_install_optional name target folder)
  if(TARGET ${target})
    install(TARGETS ${target} EXPORT carat_${name}_targets
      INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
    install(EXPORT carat_${name}_targets NAMESPACE carat:: FILE carat-${name}-targets.cmake
      DESTINATION ${package_folder})
    install(DIRECTORY ${folder}/include/ TYPE INCLUDE)
    list(APPEND carat_optional ${name})
    list(APPEND libraries ${target})
  endif()
endmacro()
carat_install_optional(hub carat_hub${suffix} engine/hub)
carat_install_optional(media carat_media${suffix} engine/media)
carat_install_optional(c carat_c engine/bindings)

install(DIRECTORY engine/include/ gguf/include/ kernels/api/include/ TYPE INCLUDE)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/carat)
# The hub looks for these from its own place, so neither folder can be chosen.
install(FILES examples/demo/carat-demo.gguf examples/demo/carat-demo-draft.gguf examples/demo/WORDNET-LICENSE
  DESTINATION share/carat)
if(TARGET carat)
  install(TARGETS carat DESTINATION bin)
endif()

# Sets `result` to the path from one installed folder to another.
function(carat_path_between from to result)
  cmake_path(ABSOLUTE_PATH from BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX})
  cmake_path(ABSOLUTE_PATH to BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX})
  cmake_path(RELATIVE_PATH to BASE_DIRECTORY ${from} OUTPUT_VARIABLE path)
  set(${result} ${path} PARENT_SCOPE)
endfunction()

if(BUILD_SHARED_LIBS)
  set(origin $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)
  set_property(TARGET ${libraries} APPEND PROPERTY INSTALL_RPATH ${origin})
  if(TARGET carat)
    carat_path_between(bin ${CMAKE_INSTALL_LIBDIR} to_libraries)
    set_property(TARGET carat APPEND PROPERTY INSTALL_RPATH ${origin}/${to_libraries})
  endif()
endif()

configure_file(cmake/InstallConfig.cmake.in carat-config.cmake @ONLY)
write_basic_package_version_file(carat-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES
  ${PROJECT_BINARY_DIR}/carat-config.cmake ${PROJECT_BINARY_DIR}/carat-config-version.cmake
  DESTINATION ${package_folder})

# Installs <package>.pc. The arguments after `description` are what only an archive needs, as are
# the packages in <name>_requires.
function(carat_pkg_config package name description)
  set(libs -lcarat_${name})
  set(requires carat-gguf)
  set(cflags ${carat_standard_library_flags})
  if(name STREQUAL gguf)
    set(requires "")
  elseif(name STREQUAL c)
    set(requires "")
    set(cflags "")
  elseif(name IN_LIST carat_optional)
    set(requires carat)
  endif()
  if(NOT BUILD_SHARED_LIBS AND NOT name STREQUAL c)
    list(JOIN ARGN " " more)
    string(APPEND libs " ${more}")
    string(APPEND requires " fmt ${${name}_requires}")
  endif()
  set(folder ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
  carat_path_between(${folder} ${CMAKE_INSTALL_INCLUDEDIR} to_headers)
  configure_file(cmake/carat.pc.in ${package}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${package}.pc DESTINATION ${folder})
endfunction()

set(backends -lcarat_cuda ${OpenMP_CXX_FLAGS} -pthread)
if(carat_has_cuda)
  list(APPEND backends -L${CUDAToolkit_LIBRARY_DIR} -lcudart_static -ldl -lrt)
endif()
carat_pkg_config(carat engine ${PROJECT_DESCRIPTION} -lcarat_text -lcarat_kernels ${backends})
carat_pkg_config(carat-kernels kernels "carat's kernels on their own" ${backends})
carat_pkg_config(carat-gguf gguf "Reads and writes GGUF files")
if(TARGET carat_hub)
  set(hub_requires "libcurl libcrypto")
  list(TRANSFORM CMAKE_DL_LIBS PREPEND -l OUTPUT_VARIABLE loader)
  carat_pkg_config(carat-hub hub "Finds and downloads carat's models" ${loader})
endif()
if(TARGET carat_media)
  set(media_requires "libjpeg libpng libwebp libwebpdemux libmpg123 sndfile soxr")
  carat_pkg_config(carat-media media "Decodes files for carat's messages" -lgif)
endif()
if(TARGET carat_c)
  carat_pkg_config(carat-c c "carat's C API")
endif()

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME
    carat-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_SOURCE_GENERATOR "")
  include(CPack)
endif()
