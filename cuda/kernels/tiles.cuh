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

#include <algorithm>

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
  __device__ int column(int word) const { return column(word, quad_lane(), 4); }

  /// The first column of one of the eight runs of `length` weights that each owner in a row has.
  __device__ int column(int run, int owner, int length) const {
    return first_column + (for_dp4a ? length * (8 * owner + run) : 16 * run + length * owner);
  }
};

/// A part of a tile: `count` 32-bit integers for each run of 1, 2 or 4 `sharers` lanes. It starts
/// at byte `offset` of the tile, and at integer `first` of a lane's share.
template <int first, int offset, int count, int sharers>
struct Plane {
  static constexpr int owners = 32 / sharers;
  static constexpr int share_end = first + count;
  static constexpr int tile_end = offset + 4 * count * owners;
  template <int next_count, int next_sharers>
  using Next = Plane<share_end, tile_end, next_count, next_sharers>;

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
    if (lane() % sharers != 0) return;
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
    return offset + 4 * ((k / run * owners + lane / sharers) * run + k % run);
  }
};

enum class TileKind { floats, codes, grid };

template <Format format, TileKind kind = OnGrid<BlockOf<format>>      ? TileKind::grid
                                         : Quantised<BlockOf<format>> ? TileKind::codes
                                                                      : TileKind::floats>
struct Tile;

/// The float formats: a word is four elements as they are in the file.
template <Format format>
struct alignas(16) Tile<format, TileKind::floats> {
  static constexpr int bits = BlockOf<format>::coding.bits;
  using Elements = Plane<0, 0, 2 * bits, 1>;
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

/// The formats that store a code for each weight. Their planes, any of which may be empty:
///
///   | top bits | other bits | scales | group scales | f16 offsets | group offsets |
///
/// A byte of a plane of codes has a field for each of several words, so a shift and a mask take out
/// four weights. Symmetric integers go to the top of their byte, which gives them their sign. A
/// tile is half a block of 256, so it repeats that block's f16 factors.
template <Format format>
struct alignas(16) Tile<format, TileKind::codes> {
  using Block = BlockOf<format>;
  static constexpr int bits = Block::coding.bits;
  static constexpr int top_bits = bits == 8 ? 8 : bits >= 4 ? 4 : 2;
  static constexpr int other_bits = bits - top_bits;
  static constexpr bool codebook = static_cast<bool>(Block::coding.codebook);
  static constexpr int shift = codebook || Asymmetric<Block> ? 0 : 8 - bits;
  static constexpr bool grouped = Grouped<Block>;
  /// TQ2_0's levels run from -1 to 2, which fit in two signed bits only when they are negated.
  static constexpr int sign = shift > 0 && Block::coding.zero < 1 << (bits - 1) ? -1 : 1;
  static constexpr int group_weights = std::min(Block::coding.group, 32);
  static constexpr int scale_bits = ScaledByExponent<Block> ? 8 : 16;
  static constexpr int scale_words = Block::coding.weights > 32 ? 1 : scale_bits / 4;
  static constexpr int byte_words = grouped ? tile_columns / group_weights / 2 : 0;

  using TopBits = Plane<0, 0, 2 * top_bits, 1>;
  using OtherBits = typename TopBits::template Next<2 * other_bits, 1>;
  using Scales = typename OtherBits::template Next<scale_words, 4>;
  using GroupScales = typename Scales::template Next<byte_words, 4>;
  using Offsets = typename GroupScales::template Next<Asymmetric<Block> ? scale_words : 0, 4>;
  using GroupOffsets = typename Offsets::template Next<Asymmetric<Block> ? byte_words : 0, 4>;
  std::byte bytes[GroupOffsets::tile_end];

  struct Share {
    static constexpr int group = group_weights;
    static constexpr bool has_offsets = Asymmetric<Block>;
    static constexpr float unit = sign * Block::coding.unit / (1 << shift);
    std::uint32_t data[GroupOffsets::share_end];

    __device__ std::uint32_t word(int side, int i, bool /*for_dp4a*/ = false) const {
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
      constexpr std::uint64_t low = Block::coding.codebook.low;
      constexpr std::uint64_t high = Block::coding.codebook.high;
      return __byte_perm(from(low), from(high), 0x3210 | (nibbles >> 1 & 0x4444));
    }

    template <class Halves, class Bytes>
    __device__ float factor(int side, int g) const {
      const float2 pair = unpack_f16(Halves::get(data, side, g / 2));
      if constexpr (grouped) {
        return biased_byte(Bytes::get(data, side, g / 4), g % 4) * (side == 0 ? pair.x : pair.y);
      } else if constexpr (ScaledByExponent<Block>) {
        return __uint_as_float((Halves::get(data, side, 0) >> 8 * g & 255) << 23);
      } else {
        return (scale_words == 1 ? side : g % 2) == 0 ? pair.x : pair.y;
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
        slice,
        [](const auto& block) -> std::uint32_t {
          if constexpr (ScaledByExponent<Block>) {
            return block.exponent;
          } else {
            return block.scale;
          }
        },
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
      const int code = slice.row(side).block(column).code(column % FileRow<format>::block_weights);
      return sign * (code - zero) >> lowest_bit;
    });
  }

  template <class Halves, class Bytes, class OfBlock, class OfGroup>
  __device__ void pack_factors(const Slice<format>& slice, OfBlock of_block, OfGroup of_group) {
    Halves::template pack<scale_bits>(bytes, [&](int side, int g) -> std::uint32_t {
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

/// The IQ2 and IQ3 formats keep their grid indices, since a code for each weight would take up to
/// 60% more memory. A word is looked up in the grid and then given its signs.
///
///   | low bytes of indices | signs | high bits of indices | f16 scales | four-bit group scales |
///
/// A grid point of four weights is one lane's word. Points of eight belong to a pair of lanes: for
/// tensor cores each lane takes half of every point, and for dp4a all of half the points.
template <Format format>
struct alignas(16) Tile<format, TileKind::grid> {
  using Block = BlockOf<format>;
  static constexpr int point_weights = Block::coding.grid.point_weights;
  static constexpr int sharers = point_weights / 4;
  static constexpr int high_bits = Block::coding.grid.index_bits - 8;
  static constexpr int groups = tile_columns / Block::coding.group;

  using Indices = Plane<0, 0, 4, sharers>;
  using Signs = typename Indices::template Next<2, 1>;
  /// With a single high bit, two owners of points share an integer.
  using HighBits =
      typename Signs::template Next<high_bits == 0 ? 0 : 1, high_bits == 1 ? 2 * sharers : sharers>;
  using Scales = typename HighBits::template Next<1, 4>;
  using GroupScales = typename Scales::template Next<groups / 4, 4>;
  std::byte bytes[GroupScales::tile_end];

  struct Share {
    static constexpr int group = Block::coding.group;
    static constexpr bool has_offsets = false;
    static constexpr float unit = Block::coding.unit;
    std::uint32_t data[GroupScales::share_end];

    __device__ std::uint32_t word(int side, int i, bool for_dp4a = false) const {
      const unsigned in_pair = threadIdx.x % sharers;
      const unsigned place = sharers == 2 && for_dp4a
                                 ? 2 * index(side, in_pair, i / 2) + i % 2
                                 : sharers * index(side, i / 4, i % 4) + in_pair;
      const std::uint32_t magnitudes =
          __ldg(reinterpret_cast<const std::uint32_t*>(device_grid<Block>.bytes) + place);
      // No magnitude is zero, so negating a byte never carries into the next.
      const std::uint32_t negative = Signs::get(data, side, 0) >> i & 0x01010101;
      return (magnitudes ^ negative * 255) + negative;
    }

    __device__ float scale(int side, int g) const {
      const float2 pair = unpack_f16(Scales::get(data, side, 0));
      const std::uint32_t nibbles =
          GroupScales::get(data, side, 0) >> (groups == 4 ? 16 * side : 0);
      // Below the bits of 2^23, an integer reads as that float plus itself.
      const float odd = __uint_as_float(0x4B000001 | (nibbles >> 4 * g & 15) << 1) - 0x1p23F;
      return odd * (side == 0 ? pair.x : pair.y);
    }

   private:
    /// The grid index of point 4 * quartet + k of a side.
    __device__ unsigned index(int side, int quartet, int k) const {
      const unsigned low = Indices::get(data, side, quartet) >> 8 * k & 255;
      if constexpr (high_bits > 0) {
        const unsigned owner = high_bits == 1 ? threadIdx.x / sharers % 2 : 0;
        const unsigned own = HighBits::get(data, side, 0) >> (8 * owner + 4 * high_bits * quartet);
        return low | (own >> (16 * side + high_bits * k) & ((1 << high_bits) - 1)) << 8;
      } else {
        return low;
      }
    }
  };

  __device__ Share load(unsigned lane) const {
    Share share;
    Indices::load(bytes, lane, share.data);
    Signs::load(bytes, lane, share.data);
    HighBits::load(bytes, lane, share.data);
    Scales::load(bytes, lane, share.data);
    GroupScales::load(bytes, lane, share.data);
    return share;
  }

  __device__ void pack(const Slice<format>& slice) {
    const auto index = [&](int side, int i) -> std::uint32_t {
      const int column = slice.column(i % 8, quad_lane() / sharers + i / 8, point_weights);
      return slice.row(side).block(column).index(column % 256 / point_weights);
    };
    Indices::template pack<8>(bytes, index);
    if constexpr (high_bits > 0)
      HighBits::template pack<high_bits>(bytes,
                                         [&](int side, int i) { return index(side, i) >> 8; });
    Signs::template pack<1>(bytes, [&](int side, int i) -> std::uint32_t {
      const int column = slice.column(i % 8) + i / 8;
      return slice.row(side).block(column).signs(column % 256 / 8) >> column % 8;
    });
    Scales::template pack<16>(bytes, [&](int side, int /*i*/) -> std::uint32_t {
      return slice.row(side).block(slice.first_column).scale;
    });
    GroupScales::template pack<4>(bytes, [&](int side, int g) -> std::uint32_t {
      const int column = slice.first_column;
      return slice.row(side).block(column).group_scale(FileRow<format>::group(column) + g) / 2;
    });
  }
};

template <Format format>
__device__ Tile<format>* strip_tiles(const Tiles& tiles, int strip) {
  static_assert(sizeof(Tile<format>) == tile_bytes_of<format>);
  return reinterpret_cast<Tile<format>*>(tiles.data) +
         static_cast<std::size_t>(strip) * chunk_count(tiles.columns);
}

}  // namespace carat::cuda
