// The block formats, unpacked into 256-bit tiles. One block of 32 columns goes to each lane:
//
//                lane 0    lane 1    ...   lane 7
//   values[0]    0..3      32..35          224..227       a byte a column
//   values[1]    4..7      36..39          228..231
//   ...
//   values[7]    28..31    60..63          252..255
//
// Adding the eight vectors' products then gives a whole block's sum in each lane, so scales are
// applied once for 256 columns and nothing is summed across lanes until the row ends.
#pragma once

#include <immintrin.h>

#include <cstddef>

#include "kernels/format.h"

namespace carat::kernels::cpu {
// Several instruction sets may compile this, and each must keep its own copy.
namespace {  // NOLINT(cert-dcl59-cpp)

/// weight = scale * (value - Zero). Values are unsigned, or signed if Zero is 0. With two Groups,
/// each 16 columns have their own scale.
template <int Zero, int Groups>
struct WeightTile {
  static constexpr int zero = Zero;
  static constexpr int groups = Groups;
  __m256i values[8];
  __m256 scales[Groups];
};

inline __m128i load_16(const std::byte* bytes) {
  return _mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes));
}

inline __m256i load_16_twice(const std::byte* low, std::size_t to_high) {
  return _mm256_set_m128i(load_16(low + to_high), load_16(low));
}

/// Takes 16 bytes of blocks i and i + 4 in input[i], and deals them out a block a lane.
inline void transpose(const __m256i (&input)[4], __m256i* output) {
  const __m256i low_01 = _mm256_unpacklo_epi32(input[0], input[1]);
  const __m256i high_01 = _mm256_unpackhi_epi32(input[0], input[1]);
  const __m256i low_23 = _mm256_unpacklo_epi32(input[2], input[3]);
  const __m256i high_23 = _mm256_unpackhi_epi32(input[2], input[3]);
  output[0] = _mm256_unpacklo_epi64(low_01, low_23);
  output[1] = _mm256_unpackhi_epi64(low_01, low_23);
  output[2] = _mm256_unpacklo_epi64(high_01, high_23);
  output[3] = _mm256_unpackhi_epi64(high_01, high_23);
}

/// The same 16 bytes of eight blocks, as four vectors with a block a lane.
inline void load_lanes(const std::byte* bytes, std::size_t block_bytes, __m256i* output) {
  __m256i blocks[4];
  for (int i = 0; i < 4; ++i) blocks[i] = load_16_twice(bytes + i * block_bytes, 4 * block_bytes);
  transpose(blocks, output);
}

/// The same for 32 bytes.
inline void load_square(const void* start, std::size_t block_bytes, __m256i (&output)[8]) {
  const auto* bytes = static_cast<const std::byte*>(start);
  load_lanes(bytes, block_bytes, output);
  load_lanes(bytes + 16, block_bytes, output + 4);
}

/// The scales that open eight blocks. A block is one f16 longer than a multiple of 16 bytes, so a
/// load that starts 2 i bytes before block i has its scale in place i, and blends do the rest.
template <class Block>
__m256 load_scales(const std::byte* bytes) {
  constexpr int stride = sizeof(Block) - sizeof(Half);
  static_assert(stride % 16 == 0);
  const auto pair = [&](int first) {
    const std::byte* low = bytes + first * stride;
    if constexpr (stride == 16) return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(low));
    return load_16_twice(low, stride);
  };
  const __m256i even_and_odd = _mm256_blend_epi32(_mm256_blend_epi32(pair(0), pair(2), 0x22),
                                                  _mm256_blend_epi32(pair(4), pair(6), 0x88), 0xcc);
  return _mm256_cvtph_ps(_mm_blend_epi16(_mm256_castsi256_si128(even_and_odd),
                                         _mm256_extracti128_si256(even_and_odd, 1), 0xaa));
}

/// Moves `Count` bits of every byte from bit `From` to bit `To`, and clears the rest.
template <int From, int Count, int To = 0>
__m256i bit_field(__m256i bytes) {
  if constexpr (From > To) bytes = _mm256_srli_epi16(bytes, From - To);
  if constexpr (From < To) bytes = _mm256_slli_epi16(bytes, To - From);
  return bytes & _mm256_set1_epi8(((1 << Count) - 1) << To);
}

template <class Block>
struct Unpack;

template <>
struct Unpack<BlockQ4_0> {
  using Tile = WeightTile<8, 1>;
  static Tile tile(const std::byte* bytes) {
    __m256i nibbles[4];
    load_lanes(bytes + offsetof(BlockQ4_0, nibbles), sizeof(BlockQ4_0), nibbles);
    Tile tile;
    for (int i = 0; i < 4; ++i) {
      tile.values[i] = bit_field<0, 4>(nibbles[i]);
      tile.values[i + 4] = bit_field<4, 4>(nibbles[i]);
    }
    tile.scales[0] = load_scales<BlockQ4_0>(bytes);
    return tile;
  }
};

template <>
struct Unpack<BlockQ8_0> {
  using Tile = WeightTile<0, 1>;
  static Tile tile(const std::byte* bytes) {
    Tile tile;
    load_square(bytes + offsetof(BlockQ8_0, values), sizeof(BlockQ8_0), tile.values);
    tile.scales[0] = load_scales<BlockQ8_0>(bytes);
    return tile;
  }
};

template <>
struct Unpack<BlockQ6_K> {
  using Tile = WeightTile<32, 2>;
  static Tile tile(const std::byte* bytes) {
    Tile tile;
    for (int group = 0; group < 2; ++group) {
      const std::byte* low = bytes + offsetof(BlockQ6_K, low) + 16 * group;
      const __m256i even = load_16_twice(low, 64);
      const __m256i odd = load_16_twice(low + 32, 64);
      const __m256i high = load_16_twice(bytes + offsetof(BlockQ6_K, high) + 16 * group, 32);
      transpose({bit_field<0, 4>(even) | bit_field<0, 2, 4>(high),
                 bit_field<0, 4>(odd) | bit_field<2, 2, 4>(high),
                 bit_field<4, 4>(even) | bit_field<4, 2, 4>(high),
                 bit_field<4, 4>(odd) | bit_field<6, 2, 4>(high)},
                tile.values + 4 * group);
    }
    const auto* half = reinterpret_cast<const std::int16_t*>(bytes + offsetof(BlockQ6_K, scale));
    const __m256 scale = _mm256_cvtph_ps(_mm_set1_epi16(*half));
    const __m256i pairs = _mm256_cvtepi16_epi32(load_16(bytes + offsetof(BlockQ6_K, group_scales)));
    tile.scales[0] =
        scale * _mm256_cvtepi32_ps(_mm256_srai_epi32(_mm256_slli_epi32(pairs, 24), 24));
    tile.scales[1] = scale * _mm256_cvtepi32_ps(_mm256_srai_epi32(pairs, 8));
    return tile;
  }
};

}  // namespace
}  // namespace carat::kernels::cpu
