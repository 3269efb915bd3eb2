// How the input of a block format's product is rounded: each run of 32 values to the nearest
// multiples of max|x| / 127, ties to even.
#pragma once

#include <cstdint>
#include <cstring>

#include "kernels/cpu/simd/vector.h"

namespace carat::kernels::cpu {

inline constexpr int rounding_block = 32;

struct BlockScale {
  float step;
  float inverse;
};

/// A NaN or an infinity in the block becomes its step, and so reaches the product.
template <class Isa>
[[gnu::always_inline]] inline BlockScale block_scale(const float* block) {
  // Magnitudes order as their bits do, and a NaN's bits come last.
  std::int32_t largest_bits = 0;
  for (int i = 0; i < rounding_block; ++i) {
    std::int32_t bits = 0;
    std::memcpy(&bits, block + i, sizeof bits);
    bits &= INT32_MAX;
    largest_bits = bits > largest_bits ? bits : largest_bits;
  }
  float largest = 0;
  std::memcpy(&largest, &largest_bits, sizeof largest);
  constexpr float smallest_invertible = 1e-35F;
  return {largest / 127, largest > smallest_invertible ? 127 / largest : 0};
}

}  // namespace carat::kernels::cpu
