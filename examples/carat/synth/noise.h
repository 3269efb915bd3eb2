// Random weights, the same on every platform: they depend on no library's generator and on no
// arithmetic but what IEEE 754 rounds exactly.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "carat/gguf.h"

namespace carat::synthetic {

/// SplitMix64.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  std::uint64_t bits() {
    std::uint64_t z = state_ += 0x9E3779B97F4A7C15;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
    return z ^ (z >> 31);
  }

  float between(float low, float high) {
    return low + (high - low) * (static_cast<float>(bits() >> 40) * 0x1p-24F);
  }

 private:
  std::uint64_t state_;
};

/// Generates the blocks of one matrix, about as fast as a disk takes them. A block is random bytes
/// except for its floating-point field (the weight itself, or the scale with any offset), which is
/// drawn from a table of suitable values.
class MatrixNoise {
 public:
  /// The weights come to a root mean square of about `rms`.
  MatrixNoise(gguf::TensorType type, float rms, std::uint64_t seed);

  /// `blocks` is a multiple of eight bytes, and of the block size.
  void fill(std::span<std::byte> blocks);

 private:
  template <typename Field>
  void set_fields(std::span<std::byte> blocks) const;

  gguf::TensorType type_;
  std::size_t field_at_ = 0;
  bool wide_field_ = false;  ///< 32 bits rather than 16
  Random random_;
  std::vector<std::uint32_t> field_values_;
};

}  // namespace carat::synthetic
