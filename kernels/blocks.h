// The block formats of GGUF, exactly as they lie in the file. Each is described here once, in these
// terms, and both backends derive their row gathers and their own layouts from the description:
//
//   weight i = scale * group_scale(g) * level(code(i)) + offset * group_offset(g),   g = i / group
//
// A level is the code less `zero`, or its entry in the codebook. Blocks of 32 are a single group
// and have no group factors; symmetric formats have no offset.
#pragma once

#include <cstdint>

namespace carat::kernels {

/// The bits of an IEEE half-precision number.
using Half = std::uint16_t;

struct Coding {
  const char* name;
  int weights;  ///< in a block
  int bits;     ///< of a code
  int group = 0;
  int zero = 0;
  bool codebook = false;
};

/// The 16 levels of the IQ4 formats, as signed bytes from the lowest up.
inline constexpr std::uint64_t codebook_low = 0xF6EADDCFBFAD9881;
inline constexpr std::uint64_t codebook_high = 0x7159453526190D01;

// Inlined without fail, since these are compiled for several instruction sets.
#define CARAT_INLINE [[gnu::always_inline]] constexpr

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
  static constexpr Coding coding = {"IQ4_NL", 32, 4, 32, 0, true};
  Half scale;
  std::uint8_t nibbles[16];

  CARAT_INLINE int code(int i) const { return field<4, 16>(nibbles, i); }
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
  static constexpr Coding coding = {"IQ4_XS", 256, 4, 32, 0, true};
  Half scale;
  std::uint8_t scale_pairs[2];
  std::uint8_t scale_nibbles[4];
  std::uint8_t nibbles[128];

  CARAT_INLINE int code(int i) const { return field<4, 16>(nibbles, i); }
  CARAT_INLINE int group_scale(int g) const {
    return (field<4, 1>(scale_nibbles, g) | field<2, 1>(scale_pairs, g) << 4) - 32;
  }
};

template <class Block>
concept Quantised = Block::coding.weights > 1;
template <class Block>
concept Grouped = Block::coding.weights > 32;
template <class Block>
concept Asymmetric = requires(Block block) {
  block.offset;
};

template <Quantised Block>
CARAT_INLINE int level(const Block& block, int i) {
  const int code = block.code(i);
  if constexpr (Block::coding.codebook)
    return static_cast<std::int8_t>((code < 8 ? codebook_low : codebook_high) >> code % 8 * 8);
  return code - Block::coding.zero;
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
