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

#include <cstddef>

#include "kernels/blocks.h"
#include "kernels/cpu/simd/eight.h"

namespace carat::kernels::cpu {
namespace {  // NOLINT(cert-dcl59-cpp): see eight.h

inline constexpr int tile_blocks = 8;

/// weight = scale * (value - zero) + offset. With two groups, each 16 columns have their own scale
/// and offset.
///
/// Values are signed bytes, or else unsigned and so narrow that a group's products, less the zero,
/// add up within 16 bits: 16 products of 16 * 127 in a 16-bit lane, or 8 of 32 * 127.
template <class Eight, class Block>
struct WeightTile {
  static constexpr bool is_signed = Block::coding.bits == 8 || Block::coding.codebook;
  static constexpr int zero = is_signed ? 0 : Block::coding.bits == 5 ? 16 : Block::coding.zero;
  static constexpr int groups = 32 / Block::coding.group;

  typename Eight::Ints values[8];
  typename Eight::Floats factors[Asymmetric<Block> ? 2 * groups : groups];  ///< scales, offsets
};

/// Each overload reads the 256 weights from `block` on.
template <class Eight>
class Unpack {
  using Ints = typename Eight::Ints;
  using Floats = typename Eight::Floats;
  template <class Block>
  using Tile = WeightTile<Eight, Block>;

 public:
  /// The formats with 32 weights in a block.
  template <class Block>
  static void read(const Block* block, Tile<Block>& tile) {
    if constexpr (Block::coding.bits == 8) {
      load_square<Eight>(block->values, sizeof(Block), tile.values);
    } else {
      read_nibbles(block->nibbles, sizeof(Block), tile);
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
      set_offsets(Eight::template gather_f16<sizeof(Block)>(&block->offset), tile);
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
    read_nibbles(block->nibbles, 16, tile);
    constexpr std::int32_t lane_numbers[] = {0, 1, 2, 3, 4, 5, 6, 7};
    const auto lane = load_as<Ints>(lane_numbers);
    const Ints low = splat<Ints>(load_as<std::int32_t>(block->scale_nibbles)) >> (lane << 2) & 15;
    const Ints high = splat<Ints>(+load_as<std::uint16_t>(block->scale_pairs)) >> (lane << 1) & 3;
    tile.factors[0] = widen(block->scale) * to_floats((low | high << 4) - 32);
  }

 private:
  static Floats widen(const Half& half) { return Eight::template gather_f16<0>(&half); }

  static Ints halves(const std::uint8_t* low, int to_high) {
    return Eight::load_halves(low, low + to_high);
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
  template <class Block, class Sixteen>
  static void read_quarters(Tile<Block>& tile, Sixteen sixteen) {
    for (int column = 0; column < 32; column += 16) {
      transpose_halves<Ints>(
          {sixteen.template operator()<0>(column), sixteen.template operator()<1>(column),
           sixteen.template operator()<2>(column), sixteen.template operator()<3>(column)},
          tile.values + column / 4);
    }
  }

  template <class Block>
  static void read_nibbles(const std::uint8_t* first, std::size_t stride, Tile<Block>& tile) {
    Ints nibbles[4];
    load_lanes<Eight>(first, stride, nibbles);
    for (int v = 0; v < 8; ++v) {
      const Ints codes = v < 4 ? bits<0, 4>(nibbles[v % 4]) : bits<4, 4>(nibbles[v % 4]);
      tile.values[v] = Block::coding.codebook ? Eight::look_up(codes) : codes;
    }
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
    set_offsets(widen(block->offset) * to_floats(0 - eight(1)), tile);
  }

  /// Five-bit codes get a zero that the format lacks, which the offset gives back.
  template <class Block>
  static void set_offsets(Floats offsets, Tile<Block>& tile) {
    constexpr float zero = Tile<Block>::zero;
    tile.factors[1] = zero == 0 ? offsets : offsets + tile.factors[0] * zero;
  }
};

}  // namespace
}  // namespace carat::kernels::cpu
