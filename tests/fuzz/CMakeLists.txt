option(CARAT_FUZZ "Build the libFuzzer targets, which needs clang" OFF)

set(sanitize -fsanitize=address,undefined -fno-sanitize-recover=all)

# The code that reads untrusted files and text, compiled again under ASan and UBSan. In a program
# that links these objects they take the place of the libraries' own. A library that was compiled as
# one file brings its own copies along, and the first definition wins.
add_library(carat_sanitized INTERFACE)
target_link_options(carat_sanitized INTERFACE ${sanitize} LINKER:--allow-multiple-definition)

# Defines <library>_sanitized, or a target that a third argument names, from the library's sources
# whose paths match `pattern`.
function(carat_sanitized_copy library pattern)
  get_target_property(folder ${library} SOURCE_DIR)
  get_target_property(sources ${library} SOURCES)
  list(FILTER sources INCLUDE REGEX ${pattern})
  list(TRANSFORM sources PREPEND ${folder}/)
  set(target ${library}_sanitized)
  if(ARGN)
    set(target ${ARGN})
  endif()
  add_library(${target} OBJECT EXCLUDE_FROM_ALL ${sources})
  carat_compile_settings(${target})
  set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_include_directories(${target} PRIVATE $<TARGET_PROPERTY:${library},INCLUDE_DIRECTORIES>)
  target_compile_definitions(${target} PRIVATE
    $<TARGET_PROPERTY:${library},COMPILE_DEFINITIONS> _GLIBCXX_ASSERTIONS)
  # Warnings are off because the sanitizers set off false ones. -O0 compiles twice as fast as -O1.
  target_compile_options(${target} PRIVATE ${sanitize} -w -g1 -ftrivial-auto-var-init=pattern
    "$<IF:$<BOOL:${CARAT_FUZZ}>,-fsanitize=fuzzer-no-link;-O1,-O0>")
endfunction()

carat_sanitized_copy(carat_gguf .)
carat_sanitized_copy(carat_kernels ^split/)
if(CARAT_FUZZ)
  carat_sanitized_copy(carat_text "^(text/|sampling/grammar/)")
else()
  carat_sanitized_copy(carat_text ^text/)
endif()
carat_sanitized_copy(carat_engine
  "^(history|runtime/saved|kv/|memory/|model/|multimodal/(mmproj|.*_graph|encoder\\.))")
foreach(part gguf kernels text engine)
  target_sources(carat_sanitized INTERFACE $<TARGET_OBJECTS:carat_${part}_sanitized>)
endforeach()
target_link_libraries(carat_sanitized INTERFACE carat::engine)

# A build with flags of its own is left alone, and Apple's linker refuses a second definition.
if(NOT CMAKE_BUILD_TYPE STREQUAL None AND NOT CMAKE_CXX_FLAGS MATCHES -fsanitize AND NOT APPLE)
  foreach(suite draft files gguf image text vision)
    target_link_libraries(test_${suite} PRIVATE carat_sanitized)
  endforeach()
  if(TARGET carat_media)
    carat_sanitized_copy(carat_media .)
    target_link_libraries(test_image PRIVATE carat_media_sanitized)
  endif()
endif()

set(names loader parser session tokenizer)
if(TARGET carat)
  list(APPEND names requests)
endif()
foreach(name ${names})
  if(CARAT_FUZZ)
    add_executable(fuzz_${name} ${name}.cpp)
    target_compile_options(fuzz_${name} PRIVATE ${sanitize} -fsanitize=fuzzer -g1 -O1)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    target_link_libraries(fuzz_${name} PRIVATE carat_sanitized)
  else()
    # Only compiled, so that it keeps up with the code.
    add_library(fuzz_${name} OBJECT ${name}.cpp)
    target_compile_options(fuzz_${name} PRIVATE -O0)
  endif()
  carat_compile_settings(fuzz_${name})
  target_link_libraries(fuzz_${name} PRIVATE carat::engine carat_synthetic)
endforeach()
target_compile_definitions(fuzz_session PRIVATE CARAT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_include_directories(fuzz_session SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})

if(NOT TARGET carat)
  return()
endif()
find_package(nlohmann_json REQUIRED)
target_link_libraries(fuzz_requests PRIVATE carat_hub carat_media nlohmann_json::nlohmann_json)
target_compile_definitions(fuzz_requests PRIVATE CARAT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
if(CARAT_FUZZ)
  # The server without its sockets and routes, and what that uses of the rest of the program.
  set(protocols ".*_request|.*_response|block_writer|common_fields|form|json")
  carat_sanitized_copy(carat
    "^(server/(${protocols}|inference|media|monitoring)|cli/(files|models|terminal|watch))\\.cpp"
    carat_program_sanitized)
  target_link_libraries(fuzz_requests PRIVATE carat_program_sanitized)
endif()
