// How weights lie on the device: tiles of 16 rows by 128 columns, ordered so that each lane of a
// warp fetches its share with a few coalesced loads.
//
//   lane 4g + t holds, of rows g (side 0) and g + 8 (side 1), eight words of four weights
//
//   word i is columns   16i + 4t ...   for tensor cores, and for float formats
//                       32t + 4i ...   for dp4a
//
// A share of a quantised format supplies `word`, its weights as signed bytes, and for each `group`
// columns a scale and perhaps an offset: weight = byte * scale * unit + offset. Columns past the
// end of a row are zero.
#pragma once

#include "cuda/kernels/file_rows.cuh"

namespace carat::cuda {

/// The parts of two matrix rows that one lane packs into one tile.
template <Format format>
struct Slice {
  const std::byte* top_row;
  std::size_t row_bytes;
  int first_column;  ///< of the tile
  int columns;       ///< of the matrix
  bool for_dp4a;

  __device__ FileRow<format> row(int side) const { return {top_row + 8 * side * row_bytes}; }
  __device__ int column(int word) const {
    return first_column + (for_dp4a ? 32 * quad_lane() + 4 * word : 16 * word + 4 * quad_lane());
  }
};

/// A part of a tile: `count` 32-bit integers for each lane, or for each quad of lanes. It starts at
/// byte `offset` of the tile, and at integer `first` of a lane's share.
template <int first, int offset, int count, bool by_quad>
struct Plane {
  static constexpr int owners = by_quad ? 8 : 32;
  static constexpr int share_end = first + count;
  static constexpr int tile_end = offset + 4 * count * owners;
  template <int next_count, bool next_by_quad>
  using Next = Plane<share_end, tile_end, next_count, next_by_quad>;

  /// Weights are read once for each token, so they are marked to leave the caches first.
  __device__ static void load(const std::byte* tile, unsigned lane, std::uint32_t* share) {
    using Vector =
        std::conditional_t<run == 4, uint4, std::conditional_t<run == 2, uint2, unsigned>>;
#pragma unroll
    for (int k = 0; k < count; k += run) {
      const Vector vector = __ldcs(reinterpret_cast<const Vector*>(tile + place(lane, k)));
      memcpy(share + first + k, &vector, sizeof vector);
    }
  }

  /// Integer `k` of a side's half. Unlike an index, the choice keeps the share in registers.
  __device__ static std::uint32_t get(const std::uint32_t* share, int side, int k) {
    const std::uint32_t* own = share + first + side * count / 2;
    std::uint32_t value = own[0];
#pragma unroll
    for (int i = 1; i < count / 2; ++i) value = k == i ? own[i] : value;
    return value;
  }

  /// Fills a lane's integers with fields of `bits` bits. `field(side, i)` counts from a side's
  /// first.
  template <int bits, class Field>
  __device__ static void pack(std::byte* tile, Field field) {
    constexpr int fields = 32 / bits;
    constexpr int side_fields = count == 0 ? 1 : count * fields / 2;
    if (by_quad && quad_lane() != 0) return;
#pragma unroll 1
    for (int k = 0; k < count; ++k) {
      std::uint32_t packed = 0;
#pragma unroll 1
      for (int i = 0; i < fields; ++i) {
        const int index = k * fields + i;
        packed |= (field(index / side_fields, index % side_fields) & ~0U >> (32 - bits))
                  << bits * i;
      }
      *reinterpret_cast<std::uint32_t*>(tile + place(lane(), k)) = packed;
    }
  }

 private:
  static constexpr int run = count >= 4 ? 4 : count == 2 ? 2 : 1;

  __device__ static int place(unsigned lane, int k) {
    return offset + 4 * ((k / run * owners + (by_quad ? lane / 4 : lane)) * run + k % run);
  }
};

template <Format format, bool quantised = Quantised<BlockOf<format>>>
struct Tile;

/// The float formats: a word is four elements as they are in the file.
template <Format format>
struct alignas(16) Tile<format, false> {
  static constexpr int bits = BlockOf<format>::coding.bits;
  using Elements = Plane<0, 0, 2 * bits, false>;
  std::byte bytes[Elements::tile_end];

  struct Share {
    std::uint32_t data[Elements::share_end];

    __device__ float4 values(int side, int i) const {
      const std::uint32_t* word = data + (8 * side + i) * bits / 8;
      const auto as_float = [](std::uint32_t x) { return __uint_as_float(x); };
      if constexpr (format == Format::f32) {
        return {as_float(word[0]), as_float(word[1]), as_float(word[2]), as_float(word[3])};
      } else if constexpr (format == Format::f16) {
        return unpack_f16(word[0], word[1]);
      } else {
        return {as_float(word[0] << 16), as_float(word[0] & 0xFFFF0000), as_float(word[1] << 16),
                as_float(word[1] & 0xFFFF0000)};
      }
    }
  };

  __device__ Share load(unsigned lane) const {
    Share share;
    Elements::load(bytes, lane, share.data);
    return share;
  }

  __device__ void pack(const Slice<format>& slice) {
    Elements::template pack<bits>(bytes, [&](int side, int i) {
      const int column = slice.column(i / 4) + i % 4;
      std::uint32_t element = 0;
      if (column < slice.columns) memcpy(&element, &slice.row(side).block(column), bits / 8);
      return element;
    });
  }
};

/// The planes of the quantised formats, any of which may be empty:
///
///   | top bits | other bits | f16 scales | group scales | f16 offsets | group offsets |
///
/// A byte of a plane of codes has a field for each of several words, so a shift and a mask take out
/// four weights. Symmetric integers go to the top of their byte, which gives them their sign. A
/// tile is half a block of 256, so it repeats that block's f16 factors.
template <Format format>
struct alignas(16) Tile<format, true> {
  using Block = BlockOf<format>;
  static constexpr int bits = Block::coding.bits;
  static constexpr int top_bits = bits == 8 ? 8 : bits >= 4 ? 4 : 2;
  static constexpr int other_bits = bits - top_bits;
  static constexpr bool codebook = Block::coding.codebook;
  static constexpr int shift = codebook || Asymmetric<Block> ? 0 : 8 - bits;
  static constexpr bool grouped = kernels::Grouped<Block>;
  static constexpr int group_weights = Block::coding.group;
  static constexpr int half_words = grouped ? 1 : 4;
  static constexpr int byte_words = grouped ? tile_columns / group_weights / 2 : 0;

  using TopBits = Plane<0, 0, 2 * top_bits, false>;
  using OtherBits = typename TopBits::template Next<2 * other_bits, false>;
  using Scales = typename OtherBits::template Next<half_words, true>;
  using GroupScales = typename Scales::template Next<byte_words, true>;
  using Offsets = typename GroupScales::template Next<Asymmetric<Block> ? half_words : 0, true>;
  using GroupOffsets = typename Offsets::template Next<Asymmetric<Block> ? byte_words : 0, true>;
  std::byte bytes[GroupOffsets::tile_end];

  struct Share {
    static constexpr int group = group_weights;
    static constexpr bool has_offsets = Asymmetric<Block>;
    static constexpr float unit = 1.0F / (1 << shift);
    std::uint32_t data[GroupOffsets::share_end];

    __device__ std::uint32_t word(int side, int i) const {
      if constexpr (codebook) {
        return look_up(TopBits::get(data, side, i / 2) >> i % 2 * 16);
      } else if constexpr (other_bits == 0) {
        return field<TopBits, top_bits, shift>(side, i);
      } else {
        return field<TopBits, top_bits, shift + other_bits>(side, i) |
               field<OtherBits, other_bits, shift>(side, i);
      }
    }
    __device__ float scale(int side, int g) const { return factor<Scales, GroupScales>(side, g); }
    __device__ float offset(int side, int g) const {
      return factor<Offsets, GroupOffsets>(side, g);
    }

   private:
    template <class Codes, int width, int to>
    __device__ std::uint32_t field(int side, int i) const {
      const std::uint32_t fields = Codes::get(data, side, i / (8 / width));
      const int from = i % (8 / width) * width;
      constexpr std::uint32_t mask = 0x01010101U * (((1 << width) - 1) << to);
      return (from > to ? fields >> (from - to) : fields << (to - from)) & mask;
    }

    /// Four nibbles to their levels. A permutation picks from eight bytes, so it takes three.
    __device__ static std::uint32_t look_up(std::uint32_t nibbles) {
      const auto from = [&](std::uint64_t table) {
        return __byte_perm(table, table >> 32, nibbles);
      };
      return __byte_perm(from(kernels::codebook_low), from(kernels::codebook_high),
                         0x3210 | (nibbles >> 1 & 0x4444));
    }

    template <class Halves, class Bytes>
    __device__ float factor(int side, int g) const {
      const float2 pair = unpack_f16(Halves::get(data, side, g / 2));
      if constexpr (grouped) {
        return biased_byte(Bytes::get(data, side, g / 4), g % 4) * (side == 0 ? pair.x : pair.y);
      } else {
        return g % 2 == 0 ? pair.x : pair.y;
      }
    }
  };

  __device__ Share load(unsigned lane) const {
    Share share;
    TopBits::load(bytes, lane, share.data);
    OtherBits::load(bytes, lane, share.data);
    Scales::load(bytes, lane, share.data);
    GroupScales::load(bytes, lane, share.data);
    Offsets::load(bytes, lane, share.data);
    GroupOffsets::load(bytes, lane, share.data);
    return share;
  }

  __device__ void pack(const Slice<format>& slice) {
    pack_codes<TopBits, top_bits>(slice, other_bits);
    if constexpr (other_bits > 0) pack_codes<OtherBits, other_bits>(slice, 0);
    pack_factors<Scales, GroupScales>(
        slice, [](const Block& block) { return block.scale; },
        [](const Block& block, int g) { return kernels::group_scale(block, g); });
    if constexpr (Asymmetric<Block>) {
      pack_factors<Offsets, GroupOffsets>(
          slice, [](const auto& block) { return block.offset; },
          [](const auto& block, int g) { return kernels::group_offset(block, g); });
    }
  }

 private:
  template <class Codes, int width>
  __device__ void pack_codes(const Slice<format>& slice, int lowest_bit) {
    constexpr int fields = codebook ? 1 : 8 / width;
    constexpr int zero = Block::coding.zero;
    Codes::template pack<width>(bytes, [&](int side, int i) -> std::uint32_t {
      const int column = slice.column(i / (4 * fields) * fields + i % fields) + i / fields % 4;
      if (column >= slice.columns) return 0;
      return (slice.row(side).block(column).code(column % FileRow<format>::block_weights) - zero) >>
             lowest_bit;
    });
  }

  template <class Halves, class Bytes, class OfBlock, class OfGroup>
  __device__ void pack_factors(const Slice<format>& slice, OfBlock of_block, OfGroup of_group) {
    Halves::template pack<16>(bytes, [&](int side, int g) -> std::uint32_t {
      const int column = slice.first_column + g * group_weights;
      return column < slice.columns ? of_block(slice.row(side).block(column)) : 0;
    });
    if constexpr (grouped) {
      Bytes::template pack<8>(bytes, [&](int side, int g) -> std::uint32_t {
        const int column = slice.first_column + g * group_weights;
        return of_group(slice.row(side).block(column), FileRow<format>::group(column)) + 128;
      });
    }
  }
};

template <Format format>
__device__ Tile<format>* strip_tiles(const Tiles& tiles, int strip) {
  static_assert(sizeof(Tile<format>) == tile_bytes_of<format>);
  return reinterpret_cast<Tile<format>*>(tiles.data) +
         static_cast<std::size_t>(strip) * chunk_count(tiles.columns);
}

}  // namespace carat::cuda
