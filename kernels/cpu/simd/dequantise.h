// Each block format in plain C++, one block to floats. This is all that a format needs in order to
// be gathered on every instruction set and multiplied on the portable one.
#pragma once

#include <cstring>

#include "kernels/cpu/simd/vector.h"
#include "kernels/format.h"

namespace carat::kernels::cpu {

template <class Block>
inline constexpr int block_weights = 32;
template <>
inline constexpr int block_weights<BlockQ6_K> = 256;

template <class Isa>
class Dequantise {
 public:
  template <class Block>
  static void row(const std::byte* weights, int count, float* output) {
    for (int i = 0; i < count; i += block_weights<Block>, weights += sizeof(Block)) {
      Block block;
      std::memcpy(&block, weights, sizeof block);
      decode(block, output + i);
    }
  }

 private:
  static float widen(Half half) {
    const Half halves[lanes<Isa>] = {half};
    return Isa::load_f16(halves).get(0);
  }

  static void decode(const BlockQ4_0& block, float* output) {
    const float scale = widen(block.scale);
    for (int j = 0; j < 16; ++j) {
      output[j] = scale * static_cast<float>((block.nibbles[j] & 15) - 8);
      output[j + 16] = scale * static_cast<float>((block.nibbles[j] >> 4) - 8);
    }
  }

  static void decode(const BlockQ8_0& block, float* output) {
    const float scale = widen(block.scale);
    for (int j = 0; j < 32; ++j) output[j] = scale * static_cast<float>(block.values[j]);
  }

  static void decode(const BlockQ6_K& block, float* output) {
    const float block_scale = widen(block.scale);
    for (int group = 0; group < 16; ++group) {
      const int half = group / 8;
      const int quarter = group / 2 % 4;
      const std::uint8_t* low = block.low + 64 * half + 16 * (group % 4);
      const std::uint8_t* high = block.high + 32 * half + 16 * (group % 2);
      const float scale = block_scale * static_cast<float>(block.group_scales[group]);
      for (int j = 0; j < 16; ++j) {
        const int bits = (low[j] >> (quarter / 2 * 4) & 15) | (high[j] >> (2 * quarter) & 3) << 4;
        output[16 * group + j] = scale * static_cast<float>(bits - 32);
      }
    }
  }
};

}  // namespace carat::kernels::cpu
