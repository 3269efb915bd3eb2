# What `cmake --install` puts in place. find_package(carat) gives carat::engine and carat::gguf;
# the other libraries are there because those two are static and need them.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(TARGETS carat_base carat_cuda carat_engine carat_gguf carat_kernels carat_text
  EXPORT carat_targets
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY base/include/ engine/include/ gguf/include/ TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)

if(TARGET carat)
  install(TARGETS carat DESTINATION bin)
  install(FILES demo/carat-demo.gguf demo/WORDNET-LICENSE DESTINATION share/carat)
endif()

get_target_property(cuda_links carat_cuda LINK_LIBRARIES)
set(needs_cuda FALSE)
if(cuda_links MATCHES "CUDA::")
  set(needs_cuda TRUE)
endif()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/carat)
configure_file(cmake/InstallConfig.cmake.in carat-config.cmake @ONLY)
write_basic_package_version_file(carat-config-version.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT carat_targets NAMESPACE carat:: FILE carat-targets.cmake
  DESTINATION ${package_folder})
install(FILES
  ${PROJECT_BINARY_DIR}/carat-config.cmake ${PROJECT_BINARY_DIR}/carat-config-version.cmake
  DESTINATION ${package_folder})
