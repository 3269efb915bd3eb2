// A block format to floats, a weight at a time: for gathering rows, where speed matters little.
#pragma once

#include <cstring>

#include "kernels/blocks.h"
#include "kernels/cpu/simd/vector.h"

namespace carat::kernels::cpu {

template <class Isa>
[[gnu::always_inline]] inline float widen_f16(Half half) {
  const Half halves[lanes<Isa>] = {half};
  return Isa::load_f16(halves).get(0);
}

template <class Isa, class Block>
void dequantise_blocks(const std::byte* bytes, int count, float* output) {
  constexpr Coding coding = Block::coding;
  const auto widen = [](Half half) { return widen_f16<Isa>(half); };
  for (int first = 0; first < count; first += coding.weights, bytes += sizeof(Block)) {
    Block block;
    std::memcpy(&block, bytes, sizeof block);
    for (int g = 0; g < coding.weights / coding.group; ++g) {
      const float scale = block_scale(block, widen) * group_scale(block, g);
      float offset = 0;
      if constexpr (Asymmetric<Block>) offset = widen(block.offset) * group_offset(block, g);
      for (int i = g * coding.group; i < (g + 1) * coding.group; ++i)
        output[first + i] = scale * level(block, i) + offset;
    }
  }
}

}  // namespace carat::kernels::cpu
