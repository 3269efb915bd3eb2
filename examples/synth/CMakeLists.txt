add_library(carat_twin STATIC
  twin.cpp twin_assistant.cpp twin_mmproj.cpp twin_noise.cpp twin_tensors.cpp twin_vocabulary.cpp)
carat_compile_settings(carat_twin)
target_link_libraries(carat_twin PUBLIC carat::gguf)
# A fused multiply-add rounds once, so it would change the weights on processors that have one.
target_compile_options(carat_twin PRIVATE -ffp-contract=off)
