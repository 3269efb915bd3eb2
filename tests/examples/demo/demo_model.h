// The trained models in demo/. What the tests ask of them is listed in examples/demo/held_out.py,
// which keeps it out of their training.
#pragma once

#include "carat/carat.h"

namespace carat::test {

constexpr const char* demo_path = CARAT_SOURCE_DIR "/examples/demo/carat-demo.gguf";
constexpr const char* draft_path = CARAT_SOURCE_DIR "/examples/demo/carat-demo-draft.gguf";
constexpr int demo_window = 128;

/// The limit only cuts short the babble of a broken backend.
inline const GenerateOptions greedily = {.sampling = {.temperature = 0}, .max_tokens = 300};

}  // namespace carat::test
