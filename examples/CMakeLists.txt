# Writes synthetic models, for the program and for the tests.
add_library(carat_synthetic STATIC
  carat/synth/mmproj.cpp
  carat/synth/model.cpp
  carat/synth/noise.cpp
  carat/synth/tensors.cpp
  carat/synth/vocabulary.cpp)
carat_compile_settings(carat_synthetic)
target_link_libraries(carat_synthetic PUBLIC carat::gguf)
# A fused multiply-add rounds once, so it would change the weights on processors that have one.
target_compile_options(carat_synthetic PRIVATE -ffp-contract=off)

if(CARAT_PROGRAM)
  add_subdirectory(carat)
endif()
