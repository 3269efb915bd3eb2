// Tells models apart by their contents, whatever their files are called and wherever they lie.
#pragma once

#include <array>
#include <cstdint>

#include "carat/gguf.h"
#include "engine/model/config.h"

namespace carat {

/// A 128-bit hash that is the same in every process.
using Fingerprint = std::array<std::uint64_t, 2>;

/// Covers every tensor's name, type and shape, all the data of the small ones, and samples of the
/// others. Training changes a tensor throughout, so that is enough to tell two fine-tunes apart.
Fingerprint fingerprint_of(const gguf::File& file);

/// Also covers the hyperparameters that change the results and show in no tensor's shape.
Fingerprint fingerprint_of(const gguf::File& file, const ModelConfig& config);

}  // namespace carat
