// The block formats of GGUF, exactly as they lie in the file. Each is described here once, and both
// backends derive their row gathers and their own layouts from that description:
//
//   weight i = unit * scale * group_scale(g) * level(i) + offset * group_offset(g),   g = i / group
//
// A weight's level is its code less `zero`, or the code's entry in the format's codebook. A block
// that is a single group has no group factors, and a symmetric format has no offset.
#pragma once

#include <bit>
#include <cstdint>

#include "kernels/grids.h"

namespace carat::kernels {

// These functions are always inlined, since they are compiled for several instruction sets.
#define CARAT_INLINE [[gnu::always_inline]] constexpr

/// The bits of an IEEE half-precision number.
using Half = std::uint16_t;

/// The levels of 16 codes as signed bytes, with code 0 in the lowest byte of `low`.
struct Codebook {
  std::uint64_t low = 0;
  std::uint64_t high = 0;

  CARAT_INLINE explicit operator bool() const { return low != 0; }
  CARAT_INLINE int operator[](int code) const {
    return static_cast<std::int8_t>((code < 8 ? low : high) >> code % 8 * 8);
  }
};

consteval Codebook codebook_of(const int (&levels)[16]) {
  Codebook codebook;
  for (int code = 0; code < 16; ++code)
    (code < 8 ? codebook.low : codebook.high) |= (levels[code] & 0xFFULL) << code % 8 * 8;
  return codebook;
}

/// A codebook in which the low three bits of a code select a magnitude and the top bit negates it.
consteval Codebook signed_magnitudes(const int (&magnitudes)[8]) {
  int levels[16];
  for (int code = 0; code < 16; ++code) levels[code] = magnitudes[code % 8] * (code < 8 ? 1 : -1);
  return codebook_of(levels);
}

inline constexpr Codebook iq4_levels =
    codebook_of({-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113});
inline constexpr Codebook iq2_levels = signed_magnitudes({8, 25, 43});
inline constexpr Codebook iq3_xxs_levels = signed_magnitudes({4, 12, 20, 28, 36, 44, 52, 62});
inline constexpr Codebook iq3_s_levels = signed_magnitudes({1, 3, 5, 7, 9, 11, 13, 15});
/// The values of a four-bit float (E2M1), doubled to make them integers.
inline constexpr Codebook fp4_levels = signed_magnitudes({0, 1, 2, 3, 4, 6, 8, 12});

struct Coding {
  const char* name;
  int weights;    ///< in a block
  int bits;       ///< of a code
  int group = 0;  ///< the number of weights that share a scale
  int zero = 0;
  Codebook codebook = {};
  float unit = 1;
  Grid grid = {};
};

/// Formats fill a run of `run` bytes with the lowest `bits` bits of each, then the next `bits`, and
/// so on, before they turn to the next run.
template <int bits, int run>
CARAT_INLINE int field(const std::uint8_t* bytes, unsigned i) {
  constexpr unsigned fields = 8 / bits;
  return bytes[i / (run * fields) * run + i % run] >> (i / run % fields * bits) & ((1 << bits) - 1);
}

/// Eight scales and eight minima of six bits. Bytes 0-3 hold the first four scales and bytes 4-7
/// the first four minima, each under the top two bits of one of the last four. Bytes 8-11 hold the
/// low nibbles of those.
struct SixBitFactors {
  std::uint8_t bytes[12];

  CARAT_INLINE int get(int g, bool minimum) const {
    const int first = bytes[4 * minimum + g % 4];
    return g < 4 ? first & 63 : (bytes[4 + g] >> 4 * minimum & 15) | first >> 6 << 4;
  }
};

struct ElementF32 {
  static constexpr Coding coding = {"F32", 1, 32};
  float value;
};

struct ElementF16 {
  static constexpr Coding coding = {"F16", 1, 16};
  Half value;
};

struct ElementBF16 {
  static constexpr Coding coding = {"BF16", 1, 16};
  std::uint16_t value;
};

struct BlockQ4_0 {
  static constexpr Coding coding = {"Q4_0", 32, 4, 32, 8};
  Half scale;
  std::uint8_t nibbles[16];

  CARAT_INLINE int code(int i) const { return field<4, 16>(nibbles, i); }
};

struct BlockQ4_1 {
  static constexpr Coding coding = {"Q4_1", 32, 4, 32};
  Half scale;
  Half offset;
  std::uint8_t nibbles[16];

  CARAT_INLINE int code(int i) const { return field<4, 16>(nibbles, i); }
};

struct BlockQ5_0 {
  static constexpr Coding coding = {"Q5_0", 32, 5, 32, 16};
  Half scale;
  std::uint8_t high[4];
  std::uint8_t nibbles[16];

  CARAT_INLINE int code(int i) const {
    return field<4, 16>(nibbles, i) | field<1, 1>(high, i) << 4;
  }
};

struct BlockQ5_1 {
  static constexpr Coding coding = {"Q5_1", 32, 5, 32};
  Half scale;
  Half offset;
  std::uint8_t high[4];
  std::uint8_t nibbles[16];

  CARAT_INLINE int code(int i) const {
    return field<4, 16>(nibbles, i) | field<1, 1>(high, i) << 4;
  }
};

struct BlockQ8_0 {
  static constexpr Coding coding = {"Q8_0", 32, 8, 32, 128};
  Half scale;
  std::int8_t values[32];

  CARAT_INLINE int code(int i) const { return values[i] + 128; }
};

struct BlockIQ4_NL {
  static constexpr Coding coding = {"IQ4_NL", 32, 4, 32, 0, iq4_levels};
  Half scale;
  std::uint8_t nibbles[16];

  CARAT_INLINE int code(int i) const { return field<4, 16>(nibbles, i); }
};

struct BlockMXFP4 {
  static constexpr Coding coding = {"MXFP4", 32, 4, 32, 0, fp4_levels, 0.5F};
  std::uint8_t exponent;  ///< the scale is the float with this exponent field and no fraction
  std::uint8_t nibbles[16];

  CARAT_INLINE int code(int i) const { return field<4, 16>(nibbles, i); }
};

struct BlockTQ2_0 {
  static constexpr Coding coding = {"TQ2_0", 256, 2, 256, 1};
  std::uint8_t pairs[64];
  Half scale;

  CARAT_INLINE int code(int i) const { return field<2, 32>(pairs, i); }
};

struct BlockQ2_K {
  static constexpr Coding coding = {"Q2_K", 256, 2, 16};
  std::uint8_t factors[16];
  std::uint8_t pairs[64];
  Half scale;
  Half offset;

  CARAT_INLINE int code(int i) const { return field<2, 32>(pairs, i); }
  CARAT_INLINE int group_scale(int g) const { return factors[g] & 15; }
  CARAT_INLINE int group_offset(int g) const { return -(factors[g] >> 4); }
};

struct BlockQ3_K {
  static constexpr Coding coding = {"Q3_K", 256, 3, 16, 4};
  std::uint8_t high[32];
  std::uint8_t pairs[64];
  std::uint8_t scale_nibbles[8];
  std::uint8_t scale_pairs[4];
  Half scale;

  CARAT_INLINE int code(int i) const { return field<2, 32>(pairs, i) | field<1, 32>(high, i) << 2; }
  CARAT_INLINE int group_scale(int g) const {
    return (field<4, 8>(scale_nibbles, g) | field<2, 4>(scale_pairs, g) << 4) - 32;
  }
};

struct BlockQ4_K {
  static constexpr Coding coding = {"Q4_K", 256, 4, 32};
  Half scale;
  Half offset;
  SixBitFactors factors;
  std::uint8_t nibbles[128];

  CARAT_INLINE int code(int i) const { return field<4, 32>(nibbles, i); }
  CARAT_INLINE int group_scale(int g) const { return factors.get(g, false); }
  CARAT_INLINE int group_offset(int g) const { return -factors.get(g, true); }
};

struct BlockQ5_K {
  static constexpr Coding coding = {"Q5_K", 256, 5, 32};
  Half scale;
  Half offset;
  SixBitFactors factors;
  std::uint8_t high[32];
  std::uint8_t nibbles[128];

  CARAT_INLINE int code(int i) const {
    return field<4, 32>(nibbles, i) | field<1, 32>(high, i) << 4;
  }
  CARAT_INLINE int group_scale(int g) const { return factors.get(g, false); }
  CARAT_INLINE int group_offset(int g) const { return -factors.get(g, true); }
};

struct BlockQ6_K {
  static constexpr Coding coding = {"Q6_K", 256, 6, 16, 32};
  std::uint8_t nibbles[128];
  std::uint8_t high[64];
  std::int8_t group_scales[16];
  Half scale;

  CARAT_INLINE int code(int i) const {
    return field<4, 64>(nibbles, i) | field<2, 32>(high, i) << 4;
  }
  CARAT_INLINE int group_scale(int g) const { return group_scales[g]; }
};

struct BlockIQ4_XS {
  static constexpr Coding coding = {"IQ4_XS", 256, 4, 32, 0, iq4_levels};
  Half scale;
  std::uint8_t scale_pairs[2];
  std::uint8_t scale_nibbles[4];
  std::uint8_t nibbles[128];

  CARAT_INLINE int code(int i) const { return field<4, 16>(nibbles, i); }
  CARAT_INLINE int group_scale(int g) const {
    return (field<4, 1>(scale_nibbles, g) | field<2, 1>(scale_pairs, g) << 4) - 32;
  }
};

// The formats on a grid store no codes. They give the grid index of each point of weights, and a
// byte of signs for each run of eight weights. A code is the point's digit with the sign on top.

/// Expands seven sign bits to eight. The last is implied, since an even number of them are set.
CARAT_INLINE int with_parity(int seven) {
  const int folded = seven ^ seven >> 4;
  return seven | (0x6996 >> (folded & 15) & 1) << 7;  // bit n of 0x6996 is the parity of n
}

/// One 32-bit word for 32 weights: four fields of seven signs, then the group's scale.
struct SignsAndScale {
  std::uint16_t halves[2];

  CARAT_INLINE int signs(int run) const {
    return with_parity((halves[0] | std::uint32_t{halves[1]} << 16) >> 7 * run & 127);
  }
  CARAT_INLINE int scale() const { return halves[1] >> 12; }
};

struct BlockIQ2_XXS {
  static constexpr Coding coding = {"IQ2_XXS", 256, 4, 32, 0, iq2_levels, 0.125F, iq2_xxs_grid};
  Half scale;
  struct {
    std::uint8_t indices[4];
    SignsAndScale rest;
  } groups[8];

  CARAT_INLINE int index(int point) const { return groups[point / 4].indices[point % 4]; }
  CARAT_INLINE int signs(int run) const { return groups[run / 4].rest.signs(run % 4); }
  CARAT_INLINE int group_scale(int g) const { return 2 * groups[g].rest.scale() + 1; }
};

struct BlockIQ2_XS {
  static constexpr Coding coding = {"IQ2_XS", 256, 4, 16, 0, iq2_levels, 0.125F, iq2_xs_grid};
  Half scale;
  std::uint16_t points[32];  ///< nine bits of index, then seven signs
  std::uint8_t scale_nibbles[8];

  CARAT_INLINE int index(int point) const { return points[point] & 511; }
  CARAT_INLINE int signs(int run) const { return with_parity(points[run] >> 9); }
  CARAT_INLINE int group_scale(int g) const { return 2 * field<4, 1>(scale_nibbles, g) + 1; }
};

struct BlockIQ2_S {
  static constexpr Coding coding = {"IQ2_S", 256, 4, 16, 0, iq2_levels, 0.125F, iq2_s_grid};
  Half scale;
  std::uint8_t indices[32];
  std::uint8_t sign_bytes[32];
  std::uint8_t high[8];
  std::uint8_t scale_nibbles[8];

  CARAT_INLINE int index(int point) const { return indices[point] | field<2, 1>(high, point) << 8; }
  CARAT_INLINE int signs(int run) const { return sign_bytes[run]; }
  CARAT_INLINE int group_scale(int g) const { return 2 * field<4, 1>(scale_nibbles, g) + 1; }
};

struct BlockIQ3_XXS {
  static constexpr Coding coding = {"IQ3_XXS", 256, 4, 32, 0, iq3_xxs_levels, 0.25F, iq3_xxs_grid};
  Half scale;
  std::uint8_t indices[64];
  SignsAndScale groups[8];

  CARAT_INLINE int index(int point) const { return indices[point]; }
  CARAT_INLINE int signs(int run) const { return groups[run / 4].signs(run % 4); }
  CARAT_INLINE int group_scale(int g) const { return 2 * groups[g].scale() + 1; }
};

struct BlockIQ3_S {
  static constexpr Coding coding = {"IQ3_S", 256, 4, 32, 0, iq3_s_levels, 1, iq3_s_grid};
  Half scale;
  std::uint8_t indices[64];
  std::uint8_t high[8];
  std::uint8_t sign_bytes[32];
  std::uint8_t scale_nibbles[4];

  CARAT_INLINE int index(int point) const { return indices[point] | field<1, 1>(high, point) << 8; }
  CARAT_INLINE int signs(int run) const { return sign_bytes[run]; }
  CARAT_INLINE int group_scale(int g) const { return 2 * field<4, 1>(scale_nibbles, g) + 1; }
};

template <class Block>
concept Quantised = Block::coding.weights > 1;
template <class Block>
concept Grouped = Block::coding.weights > Block::coding.group;
template <class Block>
concept OnGrid = Block::coding.grid.point_weights > 0;
template <class Block>
concept Asymmetric = requires(Block block) {
  block.offset;
};
template <class Block>
concept ScaledByExponent = requires(Block block) {
  block.exponent;
};

/// A grid with its digits replaced by the magnitudes that they select, point after point.
template <OnGrid Block>
struct alignas(4) GridMagnitudes {
  static constexpr int point_weights = Block::coding.grid.point_weights;
  static constexpr int size = point_weights << Block::coding.grid.index_bits;
  std::uint8_t bytes[size];
};

template <OnGrid Block>
inline constexpr GridMagnitudes<Block> grid_magnitudes = [] {
  GridMagnitudes<Block> grid{};
  for (int i = 0; i < grid.size; ++i)
    grid.bytes[i] =
        Block::coding.codebook[Block::coding.grid.points[i + i / grid.point_weights] - '0'];
  return grid;
}();

/// The grid is an argument because a GPU reads its own copy.
template <OnGrid Block>
CARAT_INLINE int level(const Block& block, int i, const GridMagnitudes<Block>& grid) {
  constexpr int width = GridMagnitudes<Block>::point_weights;
  const int magnitude = grid.bytes[block.index(i / width) * width + i % width];
  return (block.signs(i / 8) >> i % 8 & 1) != 0 ? -magnitude : magnitude;
}

template <Quantised Block>
CARAT_INLINE int level(const Block& block, int i) {
  constexpr Codebook codebook = Block::coding.codebook;
  if constexpr (OnGrid<Block>) {
    return level(block, i, grid_magnitudes<Block>);
  } else if constexpr (codebook) {
    return codebook[block.code(i)];
  } else {
    return block.code(i) - Block::coding.zero;
  }
}

/// Returns unit * scale. `widen` converts a Half to a float, which each backend does its own way.
template <Quantised Block, class Widen>
CARAT_INLINE float block_scale(const Block& block, Widen widen) {
  constexpr float unit = Block::coding.unit;
  if constexpr (ScaledByExponent<Block>) {
    return unit * std::bit_cast<float>(block.exponent << 23);
  } else {
    return unit * widen(block.scale);
  }
}

template <Quantised Block>
CARAT_INLINE int group_scale(const Block& block, int g) {
  if constexpr (Grouped<Block>) return block.group_scale(g);
  return 1;
}

template <Asymmetric Block>
CARAT_INLINE int group_offset(const Block& block, int g) {
  if constexpr (Grouped<Block>) return block.group_offset(g);
  return 1;
}

#undef CARAT_INLINE

}  // namespace carat::kernels
