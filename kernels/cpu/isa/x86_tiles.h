// Rounding and multiplying 256-bit tiles. `Dot<Zero>` is an instruction set's byte dot product:
//
//   add(sum, weights, inputs)   adds four products to each lane, in a form of its own choice
//   widen(sum)                  that form as 32-bit integers
#pragma once

#include <cstring>

#include "kernels/cpu/isa/x86_formats.h"
#include "kernels/cpu/simd/rounding.h"

namespace carat::kernels::cpu {

template <class Isa, class Block, template <int> class Dot>
struct X86Tiles {
  using Floats = typename Isa::Floats;
  using Weights = typename Unpack<Block>::Tile;
  using Bytes = Dot<Weights::zero>;
  static constexpr int groups = Weights::groups;
  static constexpr int group_vectors = 8 / groups;

  /// Six integer sums, six float sums and four temporaries fill sixteen registers.
  static constexpr int band = 6;

  struct Operand {
    __m256i values[8];
    /// Minus the product with the weights' zero point: a sum that starts here comes out centred.
    __m256i starts[groups];
    __m256 scales;
  };

  static Weights unpack(const std::byte* bytes) { return Unpack<Block>::tile(bytes); }

  static Operand round(const float* input) {
    __m256i blocks[8];
    float scales[8];
    for (int block = 0; block < 8; ++block, input += rounding_block) {
      const BlockScale scale = block_scale<Isa>(input);
      blocks[block] = round_block(input, scale.inverse);
      scales[block] = scale.step;
    }
    Operand operand;
    load_square(blocks, rounding_block, operand.values);
    for (int group = 0; group < groups; ++group) {
      __m256i start = _mm256_setzero_si256();
      for (int i = group * group_vectors; i < (group + 1) * group_vectors; ++i) {
        const __m256i negated = _mm256_sub_epi8(_mm256_setzero_si256(), operand.values[i]);
        start = Bytes::add(start, _mm256_set1_epi8(Weights::zero), negated);
      }
      operand.starts[group] = start;
    }
    operand.scales = _mm256_loadu_ps(scales);
    return operand;
  }

  static void add(const Weights& weights, const Operand& operand, Floats& sum) {
    accumulate<1>(
        weights, [](auto vector) { return *vector; }, &operand, &sum);
  }

  template <int Count>
  static void add_lane(const Weights& weights, int lane, const Operand* operands,
                       Floats (&sums)[Count]) {
    const auto broadcast = [lane]<class Vector>(const Vector* vector) {
      float bits = 0;
      std::memcpy(&bits, reinterpret_cast<const float*>(vector) + lane, sizeof bits);
      return reinterpret_cast<Vector>(_mm256_set1_ps(bits));
    };
    accumulate<Count>(weights, broadcast, operands, sums);
  }

  static void store_totals(const Floats (&sums)[4], float* output, std::size_t stride) {
    const auto pair = [](__m256 a, __m256 b) {
      return _mm256_unpacklo_ps(a, b) + _mm256_unpackhi_ps(a, b);
    };
    const __m256 low = pair(sums[0], sums[1]);
    const __m256 high = pair(sums[2], sums[3]);
    const __m256 halves =
        _mm256_shuffle_ps(low, high, 0b01000100) + _mm256_shuffle_ps(low, high, 0b11101110);
    const __m128 totals = _mm256_castps256_ps128(halves) + _mm256_extractf128_ps(halves, 1);
    for (int i = 0; i < 4; ++i) output[i * stride] = totals[i];
  }

  static void transpose(const Floats* rows, int stride, Floats (&columns)[8]) {
    __m256i vectors[8];
    load_square(rows, sizeof(Floats) * stride, vectors);
    for (int i = 0; i < 8; ++i) columns[i] = _mm256_castsi256_ps(vectors[i]);
  }

 private:
  /// `read` takes a vector of the weights from memory.
  template <int Count, class Read>
  static void accumulate(const Weights& weights, Read read, const Operand* operands, Floats* sums) {
#pragma GCC unroll 2
    for (int group = 0; group < groups; ++group) {
      __m256i dots[Count];
      for (int i = 0; i < Count; ++i) dots[i] = operands[i].starts[group];
#pragma GCC unroll 8
      for (int v = group * group_vectors; v < (group + 1) * group_vectors; ++v) {
        const __m256i values = read(&weights.values[v]);
        for (int i = 0; i < Count; ++i)
          dots[i] = Bytes::add(dots[i], values, operands[i].values[v]);
      }
      const __m256 scales = read(&weights.scales[group]);
      for (int i = 0; i < Count; ++i) {
        const __m256 dot = _mm256_cvtepi32_ps(Bytes::widen(dots[i]));
        sums[i] = _mm256_fmadd_ps(dot, scales * operands[i].scales, sums[i]);
      }
    }
  }

  static __m256i round_block(const float* input, float inverse) {
    const auto eight = [&](int i) {
      return _mm256_cvtps_epi32(_mm256_loadu_ps(input + i) * inverse);
    };
    const __m256i packed = _mm256_packs_epi16(_mm256_packs_epi32(eight(0), eight(8)),
                                              _mm256_packs_epi32(eight(16), eight(24)));
    // Packing works within 128-bit halves; this puts the columns back in order.
    return _mm256_permutevar8x32_epi32(packed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
  }
};

}  // namespace carat::kernels::cpu
