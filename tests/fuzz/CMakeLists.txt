option(CARAT_FUZZ "Build the libFuzzer targets, which needs clang" OFF)

# The code that reads what strangers wrote, compiled again under ASan and UBSan. In a program that
# links these objects they take the place of the libraries' own, and all else is used as it is.
set(sources
  engine/model/gemma4.cpp engine/model/config.cpp engine/model/program_builder.cpp engine/model/tensors.cpp
  engine/model/weights.cpp engine/memory/option.cpp engine/memory/fit.cpp
  engine/kv/page_allocator.cpp engine/kv/page_table.cpp kernels/split/operands.cpp kernels/split/plan.cpp
  engine/model/drafter_file.cpp engine/multimodal/vision_graph.cpp engine/multimodal/vision_config.cpp
  engine/multimodal/vision_weights.cpp
  engine/text/encoder.cpp engine/text/merge_table.cpp engine/text/spelling_table.cpp
  engine/text/utf8.cpp engine/text/vocabulary.cpp
  gguf/file.cpp gguf/identify.cpp gguf/layout.cpp gguf/parser.cpp gguf/printable.cpp
  gguf/shards.cpp gguf/system.cpp gguf/value.cpp)
list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/)
add_library(carat_sanitized OBJECT ${sources})
carat_compile_settings(carat_sanitized)
set_target_properties(carat_sanitized PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_link_libraries(carat_sanitized PUBLIC carat::base)
target_include_directories(carat_sanitized PUBLIC
  ${PROJECT_SOURCE_DIR}/engine/include ${PROJECT_SOURCE_DIR}/gguf/include)
set(sanitize -fsanitize=address,undefined -fno-sanitize-recover=all)
# Warnings are off because the sanitizers set off false ones. Unoptimised, it compiles twice as fast.
target_compile_options(carat_sanitized PRIVATE ${sanitize} -D_GLIBCXX_ASSERTIONS -w -g1 -O0)
# A library that was compiled as one file brings its own copies along, and the first ones win.
target_link_options(carat_sanitized INTERFACE ${sanitize} LINKER:--allow-multiple-definition)

# A build that has sanitizers of its own is left alone.
if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  foreach(suite draft files gguf image text vision)
    target_link_libraries(test_${suite} PRIVATE carat_sanitized)
  endforeach()
  if(TARGET carat_media)
    get_target_property(codecs carat_media SOURCES)
    list(TRANSFORM codecs PREPEND ${PROJECT_SOURCE_DIR}/engine/media/)
    add_library(carat_sanitized_codecs OBJECT ${codecs})
    carat_compile_settings(carat_sanitized_codecs)
    set_target_properties(carat_sanitized_codecs PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
    target_include_directories(carat_sanitized_codecs PRIVATE
      $<TARGET_PROPERTY:carat_media,INCLUDE_DIRECTORIES>)
    target_compile_options(carat_sanitized_codecs PRIVATE
      $<TARGET_PROPERTY:carat_sanitized,COMPILE_OPTIONS> -ftrivial-auto-var-init=pattern)
    target_link_libraries(test_image PRIVATE carat_sanitized_codecs)
  endif()
endif()

foreach(name loader parser tokenizer)
  if(CARAT_FUZZ)
    add_executable(fuzz_${name} ${name}.cpp)
    target_compile_options(fuzz_${name} PRIVATE ${sanitize} -fsanitize=fuzzer -g1 -O1)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    # Only compiled, so that it keeps up with the code.
    add_library(fuzz_${name} OBJECT ${name}.cpp)
    target_compile_options(fuzz_${name} PRIVATE -O0)
  endif()
  carat_compile_settings(fuzz_${name})
  target_link_libraries(fuzz_${name} PRIVATE carat_sanitized)
endforeach()
target_link_libraries(fuzz_loader PRIVATE carat_synthetic)
if(CARAT_FUZZ)
  target_compile_options(carat_sanitized PRIVATE -fsanitize=fuzzer-no-link -O1)
endif()
