# The C API is always a shared library: foreign function interfaces need one, and a C program then
# needs no C++ linker. In a static build it holds all of carat.
if(CARAT_C)
  add_library(carat_c SHARED c.cpp)
  add_library(carat::c ALIAS carat_c)
  carat_compile_settings(carat_c)
  set_target_properties(carat_c PROPERTIES EXPORT_NAME c INTERFACE_COMPILE_FEATURES ""
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  target_include_directories(carat_c PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
  target_compile_options(carat_c PRIVATE -O1)
  target_link_libraries(carat_c PRIVATE carat::hub carat::media)
  if(NOT APPLE)
    file(CONFIGURE OUTPUT exports.map CONTENT [[{ global: carat_*; local: *; };]])
    target_link_options(carat_c PRIVATE
      LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map)
  endif()
endif()

# `pip install` asks for this; see pyproject.toml. What it installs goes into the wheel.
if(CARAT_PYTHON)
  if(SKBUILD AND NOT SKBUILD_PROJECT_VERSION STREQUAL PROJECT_VERSION)
    message(FATAL_ERROR "pyproject.toml must have the version ${PROJECT_VERSION}")
  endif()
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(nanobind CONFIG REQUIRED)
  nanobind_add_module(_native NB_SUPPRESS_WARNINGS
    python/convert.cpp python/module.cpp python/task.cpp)
  carat_compile_settings(_native)
  target_link_libraries(_native PRIVATE carat::hub carat::media)
  if(NOT APPLE)
    target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
  endif()
  install(TARGETS _native DESTINATION carat COMPONENT python EXCLUDE_FROM_ALL)
  set(demo ${PROJECT_SOURCE_DIR}/examples/demo)
  install(FILES ${demo}/carat-demo.gguf ${demo}/WORDNET-LICENSE
    DESTINATION carat/share/carat COMPONENT python EXCLUDE_FROM_ALL)
endif()
