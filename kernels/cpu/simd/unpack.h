// The block formats, unpacked into tiles of 256 columns. One block of 32 goes to each lane:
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

#include <algorithm>
#include <cstddef>

#include "kernels/blocks.h"
#include "kernels/cpu/simd/eight.h"

namespace carat::kernels::cpu {
namespace {  // NOLINT(cert-dcl59-cpp): see eight.h

inline constexpr int tile_blocks = 8;

/// The range of a tile's bytes, which decides how cheap their dot product can be.
enum class ByteRange : std::uint8_t {
  /// Unsigned, and so small that a group's products, less the zero, add up within 16 bits: 16
  /// products of 16 * 127 in a 16-bit lane, or 8 of 32 * 127.
  narrow,
  /// Unsigned and below 128, so that a pair of products fits in 16 bits.
  seven_bits,
  signed_bytes,
};

/// weight = scale * (value - zero) + offset. Formats with the same layout share their matmul code.
struct TileLayout {
  ByteRange range;
  int zero;
  int groups;  ///< of a block of 32 columns; with two, each half has its own scale and offset
  bool offsets;
};

template <class Block>
consteval TileLayout layout_of() {
  constexpr Coding coding = Block::coding;
  const auto with = [](ByteRange range, int zero) {
    return TileLayout{range, zero, Block::coding.group == 16 ? 2 : 1, Asymmetric<Block>};
  };
  if (coding.bits == 8) return with(ByteRange::signed_bytes, 0);
  if (!coding.codebook) return with(ByteRange::narrow, coding.bits == 5 ? 16 : coding.zero);
  int lowest = 0;
  for (int code = 0; code < 16; ++code) lowest = std::min(lowest, coding.codebook[code]);
  if (lowest > -16) return with(ByteRange::narrow, 16);
  return lowest > -64 ? with(ByteRange::seven_bits, 64) : with(ByteRange::signed_bytes, 0);
}

template <class Eight, TileLayout layout>
struct WeightTile {
  typename Eight::Ints values[8];
  typename Eight::Floats factors[layout.groups * (layout.offsets ? 2 : 1)];  ///< scales, offsets
};

/// A format's codebook with the zero of its tile added to every level.
template <class Block>
consteval Codebook tile_codebook() {
  int values[16];
  for (int code = 0; code < 16; ++code)
    values[code] = Block::coding.codebook[code] + layout_of<Block>().zero;
  return codebook_of(values);
}

/// The digits of each grid point in one word. Byte j has weight j in its low nibble and, if there
/// are eight, weight j + 4 in its high nibble.
template <class Block>
struct GridCodes {
  std::int32_t points[1 << Block::coding.grid.index_bits] = {};

  consteval GridCodes() {
    const char* digit = Block::coding.grid.points;
    for (std::int32_t& point : points) {
      for (int i = 0; *digit != ' '; ++i) point |= (*digit++ - '0') << (i % 4 * 8 + i / 4 * 4);
      ++digit;
    }
  }
};

/// Dequantises a weight at a time. This serves the embedding lookup, where speed matters little.
template <class Isa, class Block>
void dequantise_blocks(const std::byte* bytes, int count, float* output) {
  constexpr Coding coding = Block::coding;
  const auto widen = [](Half half) {
    const Half halves[lanes<Isa>] = {half};
    return Isa::load_f16(halves).get(0);
  };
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

/// Each overload reads the 256 weights from `block` on.
template <class Eight>
class Unpack {
  using Ints = typename Eight::Ints;
  using Floats = typename Eight::Floats;
  template <class Block>
  using Tile = WeightTile<Eight, layout_of<Block>()>;

 public:
  /// The formats with 32 weights in a block.
  template <class Block>
  static void read(const Block* block, Tile<Block>& tile) {
    if constexpr (Block::coding.bits == 8) {
      load_square<Eight>(block->values, sizeof(Block), tile.values);
    } else {
      read_nibbles<Block>(block->nibbles, sizeof(Block), tile.values);
    }
    if constexpr (Block::coding.bits == 5) {
      Ints high[4];
      load_lanes<Eight>(block->high, sizeof(Block), high);
      // The product copies bit i of a nibble to bit 4 of byte i.
      for (int v = 0; v < 8; ++v)
        tile.values[v] = tile.values[v] | ((high[0] >> 4 * v & 15) * 0x02040810 & 0x10101010);
    }
    tile.factors[0] = Eight::template gather_f16<sizeof(Block)>(&block->scale);
    if constexpr (Asymmetric<Block>)
      set_offsets<Block>(Eight::template gather_f16<sizeof(Block)>(&block->offset), tile);
  }

  static void read(const BlockMXFP4* block, Tile<BlockMXFP4>& tile) {
    read_nibbles<BlockMXFP4>(block->nibbles, sizeof *block, tile.values);
    Ints starts[4];
    load_lanes<Eight>(block, sizeof *block, starts);
    tile.factors[0] = with_bits_of<Floats>((starts[0] & 255) << 23) * BlockMXFP4::coding.unit;
  }

  /// Four blocks of 32 share each byte, so a word is copied to four lanes and shifted in each.
  static void read(const BlockTQ2_0* block, Tile<BlockTQ2_0>& tile) {
    constexpr std::int32_t shifts[] = {0, 2, 4, 6, 0, 2, 4, 6};
    for (int column = 0; column < 32; column += 16) {
      const Ints words = halves(block->pairs + column, 32);
      const Ints copies[] = {repeat_lane<0>(words), repeat_lane<1>(words), repeat_lane<2>(words),
                             repeat_lane<3>(words)};
      for (int v = 0; v < 4; ++v)
        tile.values[column / 4 + v] = bits<0, 2>(copies[v] >> load_as<Ints>(shifts));
    }
    tile.factors[0] = widen(block->scale);
  }

  static void read(const BlockQ2_K* block, Tile<BlockQ2_K>& tile) {
    read_quarters(tile, [&]<int Quarter>(int column) {
      return bits<2 * Quarter, 2>(halves(block->pairs + column, 32));
    });
    const Ints factors = Eight::widen_pairs(block->factors);
    for (int g = 0; g < 2; ++g) {
      tile.factors[g] = widen(block->scale) * to_floats(factors >> 8 * g & 15);
      tile.factors[2 + g] = widen(block->offset) * to_floats(0 - (factors >> (8 * g + 4) & 15));
    }
  }

  static void read(const BlockQ3_K* block, Tile<BlockQ3_K>& tile) {
    read_quarters(tile, [&]<int Quarter>(int column) {
      return bits<2 * Quarter, 2>(halves(block->pairs + column, 32)) |
             bits<Quarter, 1, 2>(high_bits(block->high + column));
    });
    const auto nibbles = load_as<std::uint64_t>(block->scale_nibbles);
    const std::uint64_t pairs = load_as<std::uint32_t>(block->scale_pairs);
    const auto eight_scales = [&](int shift) {
      return (nibbles >> shift & 0x0F0F0F0F0F0F0F0F) |
             ((pairs >> shift | pairs >> (shift + 2) << 32) & 0x0303030303030303) << 4;
    };
    const std::uint64_t bytes[] = {eight_scales(0), eight_scales(4)};
    const Ints scales = Eight::widen_pairs(bytes);
    for (int g = 0; g < 2; ++g)
      tile.factors[g] = widen(block->scale) * to_floats((scales >> 8 * g & 63) - 32);
  }

  static void read(const BlockQ4_K* block, Tile<BlockQ4_K>& tile) {
    read_quarters(tile, [&]<int Quarter>(int column) {
      return bits<Quarter % 2 * 4, 4>(halves(block->nibbles + Quarter / 2 * 32 + column, 64));
    });
    read_six_bit_factors(block, tile);
  }

  static void read(const BlockQ5_K* block, Tile<BlockQ5_K>& tile) {
    read_quarters(tile, [&]<int Quarter>(int column) {
      return bits<Quarter % 2 * 4, 4>(halves(block->nibbles + Quarter / 2 * 32 + column, 64)) |
             bits<Quarter, 1, 4>(high_bits(block->high + column));
    });
    read_six_bit_factors(block, tile);
  }

  static void read(const BlockQ6_K* block, Tile<BlockQ6_K>& tile) {
    read_quarters(tile, [&]<int Quarter>(int column) {
      return bits<Quarter / 2 * 4, 4>(halves(block->nibbles + Quarter % 2 * 32 + column, 64)) |
             bits<2 * Quarter, 2, 4>(halves(block->high + column, 32));
    });
    const Ints scales = Eight::widen_pairs(block->group_scales);
    for (int g = 0; g < 2; ++g)
      tile.factors[g] = widen(block->scale) * to_floats(scales << (24 - 8 * g) >> 24);
  }

  static void read(const BlockIQ4_XS* block, Tile<BlockIQ4_XS>& tile) {
    read_nibbles<BlockIQ4_XS>(block->nibbles, 16, tile.values);
    const Ints low = field_in_each_lane<4>(load_as<std::int32_t>(block->scale_nibbles));
    const Ints high = field_in_each_lane<2>(load_as<std::uint16_t>(block->scale_pairs));
    tile.factors[0] = widen(block->scale) * to_floats((low | high << 4) - 32);
  }

  static void read(const BlockIQ2_XXS* block, Tile<BlockIQ2_XXS>& tile) {
    Ints words[2];
    load_word_pairs<Eight>(block->groups, words);
    read_grid(block, tile, *block, with_parity(sevens_to_bytes(words[1])), words[1] >> 28);
  }

  static void read(const BlockIQ2_XS* block, Tile<BlockIQ2_XS>& tile) {
    Ints words[2];
    load_word_pairs<Eight>(block->points, words);
    // This leaves the signs of the four runs in bytes 0, 2, 1 and 3.
    const Ints signs = (words[0] >> 9 & 0x007F007F) | (words[1] >> 1 & 0x7F007F00);
    read_grid(block, tile, *block, with_parity(swap_bits(signs, 0x0000FF00, 8)),
              byte_in_each_lane(block->scale_nibbles));
  }

  static void read(const BlockIQ2_S* block, Tile<BlockIQ2_S>& tile) {
    const Ints high = byte_in_each_lane(block->high);
    const WideIndices<2> indices({load_as<Ints>(block->indices)}, high);
    read_grid(block, tile, indices, transpose_signs(load_as<Ints>(block->sign_bytes)),
              byte_in_each_lane(block->scale_nibbles));
  }

  static void read(const BlockIQ3_XXS* block, Tile<BlockIQ3_XXS>& tile) {
    const auto words = load_as<Ints>(block->groups);
    read_grid(block, tile, *block, with_parity(sevens_to_bytes(words)), words >> 28);
  }

  static void read(const BlockIQ3_S* block, Tile<BlockIQ3_S>& tile) {
    Ints low[2];
    load_word_pairs<Eight>(block->indices, low);
    const WideIndices<1> indices(low, byte_in_each_lane(block->high));
    read_grid(block, tile, indices, transpose_signs(load_as<Ints>(block->sign_bytes)),
              field_in_each_lane<4>(load_as<std::int32_t>(block->scale_nibbles)));
  }

 private:
  static Floats widen(const Half& half) { return Eight::template gather_f16<0>(&half); }

  static Ints halves(const std::uint8_t* low, int to_high) {
    return Eight::load_halves(low, low + to_high);
  }

  static Ints byte_in_each_lane(const std::uint8_t* bytes) {
    return Eight::widen_bytes(load_as<std::uint64_t>(bytes));
  }

  template <int Bits>
  static Ints field_in_each_lane(std::int32_t fields) {
    constexpr std::int32_t lanes[] = {0, 1, 2, 3, 4, 5, 6, 7};
    return splat<Ints>(fields) >> load_as<Ints>(lanes) * Bits & ((1 << Bits) - 1);
  }

  /// Moves `Count` bits of every byte from bit `From` to bit `To`, and clears the rest.
  template <int From, int Count, int To = 0>
  static Ints bits(Ints bytes) {
    constexpr std::int32_t mask = 0x01010101 * (((1 << Count) - 1) << To);
    if constexpr (From > To) return bytes >> (From - To) & mask;
    if constexpr (From < To) return bytes << (To - From) & mask;
    return bytes & mask;
  }

  /// Of bytes with a bit for each of eight blocks, puts those of blocks q and q + 4 in bit q.
  static Ints high_bits(const std::uint8_t* bytes) {
    constexpr std::int32_t shifts[] = {0, 0, 0, 0, 4, 4, 4, 4};
    return halves(bytes, 0) >> load_as<Ints>(shifts);
  }

  /// `sixteen<q>(column)` gives the values from that column on, of block q and of block q + 4.
  static void read_quarters(auto& tile, auto sixteen) {
    for (int column = 0; column < 32; column += 16) {
      transpose_halves<Ints>(
          {sixteen.template operator()<0>(column), sixteen.template operator()<1>(column),
           sixteen.template operator()<2>(column), sixteen.template operator()<3>(column)},
          tile.values + column / 4);
    }
  }

  /// The values of the low or the high nibble of every byte.
  template <class Block, bool High>
  static Ints nibble_values(Ints bytes) {
    const Ints codes = bits < High ? 4 : 0, 4 > (bytes);
    if constexpr (Block::coding.codebook) return Eight::look_up(tile_codebook<Block>(), codes);
    return codes;
  }

  template <class Block>
  static void read_nibbles(const std::uint8_t* first, std::size_t stride, Ints* values) {
    Ints nibbles[4];
    load_lanes<Eight>(first, stride, nibbles);
    for (int v = 0; v < 4; ++v) {
      values[v] = nibble_values<Block, false>(nibbles[v]);
      values[v + 4] = nibble_values<Block, true>(nibbles[v]);
    }
  }

  /// Grid indices of more than eight bits, put together with vector instructions. Each lane has a
  /// block of 32, with the low bytes of its indices in `low` and `HighBits` of each in `high`.
  template <int HighBits>
  struct WideIndices {
    static constexpr int points = 8 / HighBits;  ///< in a block of 32
    /// [word of `low`][even or odd bytes], with two indices in each lane
    Ints pairs[points / 4][2];

    WideIndices(const Ints (&low)[points / 4], Ints high) {
      // The second copy of the high bits is placed for the point that comes two later.
      const Ints twice = high << 8 | high << (24 - 2 * HighBits);
      for (int i = 0; i < points / 2; ++i) {
        pairs[i / 2][i % 2] =
            (low[i / 2] >> i % 2 * 8 & 0x00FF00FF) |
            (twice >> (i / 2 * 4 + i % 2) * HighBits & 0x01000100 * ((1 << HighBits) - 1));
      }
      asm("" : "+m"(pairs));  // loading an index from memory is cheaper than extracting it
    }

    int index(int point) const {
      const auto* const pair =
          reinterpret_cast<const std::byte*>(&pairs[point % points / 4][point % 2]);
      return load_as<std::uint16_t>(pair + point / points * 4 + (point & 2));
    }
  };

  /// Exchanges the bits in `mask` with those `distance` above them.
  static Ints swap_bits(Ints bits, std::int32_t mask, int distance) {
    const Ints differences = (bits ^ bits >> distance) & mask;
    return bits ^ differences ^ differences << distance;
  }

  /// Takes a byte of signs for each run of eight weights, and gives them in the order of GridCodes:
  /// byte j has the signs of weights j and j + 4 of run r in bits r and r + 4.
  static Ints transpose_signs(Ints signs) {
    return swap_bits(swap_bits(signs, 0x00AA00AA, 7), 0x0000CCCC, 14);
  }

  /// Spreads four fields of seven bits over four bytes.
  static Ints sevens_to_bytes(Ints fields) {
    const Ints halves = (fields & 0x3FFF) | (fields << 2 & 0x3FFF0000);
    return halves + (halves & 0x3F803F80);
  }

  /// As transpose_signs, for runs of seven signs. The eighth of each is their parity.
  static Ints with_parity(Ints sevens) {
    const Ints signs = transpose_signs(sevens);
    Ints parity = signs;
    for (int distance = 16; distance >= 4; distance /= 2) parity = parity ^ parity << distance;
    return signs | parity >> 28 << 28;
  }

  /// `indices.index(point)` is a grid index. Each lane of `signs` is as transpose_signs leaves it,
  /// and each lane of `scales` has a nibble for each group.
  template <class Block>
  static void read_grid(const Block* block, Tile<Block>& tile, const auto& indices, Ints signs,
                        Ints scales) {
    static constexpr GridCodes<Block> grid;
    constexpr int points = 32 / Block::coding.grid.point_weights;
    const auto codes_of = [&](int point) {
      return Eight::gather(
          [&](int lane) { return grid.points[indices.index(points * lane + point)]; });
    };
#pragma GCC unroll 4
    for (int run = 0; run < 4; ++run) {
      const Ints digits =
          points == 4 ? codes_of(run) : codes_of(2 * run) | codes_of(2 * run + 1) << 4;
      const Ints codes = digits | (signs << (3 - run) & ~0x77777777);
      tile.values[2 * run] = nibble_values<Block, false>(codes);
      tile.values[2 * run + 1] = nibble_values<Block, true>(codes);
    }
    const Floats scale = widen(block->scale) * Block::coding.unit;
    for (int g = 0; g < layout_of<Block>().groups; ++g)
      tile.factors[g] = scale * to_floats((scales >> 4 * g & 15) << 1 | 1);
  }

  template <class Block>
  static void read_six_bit_factors(const Block* block, Tile<Block>& tile) {
    const auto eight = [&](int minima) {
      const std::uint64_t first = load_as<std::uint32_t>(block->factors.bytes + 4 * minima);
      const std::uint64_t nibbles = load_as<std::uint32_t>(block->factors.bytes + 8) >> 4 * minima;
      const std::uint64_t last = (nibbles & 0x0F0F0F0F) | (first >> 2 & 0x30303030);
      return Eight::widen_bytes((first & 0x3F3F3F3F) | last << 32);
    };
    tile.factors[0] = widen(block->scale) * to_floats(eight(0));
    set_offsets<Block>(widen(block->offset) * to_floats(0 - eight(1)), tile);
  }

  /// Five-bit codes get a zero that the format lacks, which the offset gives back.
  template <class Block>
  static void set_offsets(Floats offsets, Tile<Block>& tile) {
    constexpr float zero = layout_of<Block>().zero;
    tile.factors[1] = zero == 0 ? offsets : offsets + tile.factors[0] * zero;
  }
};

}  // namespace
}  // namespace carat::kernels::cpu
