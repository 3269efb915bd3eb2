// How weights lie on the device: tiles of 16 rows by 128 columns, ordered so that each lane of a
// warp fetches its share with a few coalesced 16-byte loads.
//
//   lane 4g + t holds, of rows g (side 0) and g + 8 (side 1), eight words of four weights
//
//   word i is columns   16i + 4t ...   for tensor cores, and for float formats
//                       32t + 4i ...   for dp4a
//
// A quantised format supplies `word`, its weights as signed bytes, and `scale` for each `group`
// columns: weight = byte * scale * unit. Narrow integers sit in the top bits of the byte, where a
// mask alone gives them their sign. Columns past the end of a row are zero.
#pragma once

#include "cuda/device/file_rows.cuh"

namespace carat::cuda {

/// The part of a matrix row that one lane packs into one tile.
template <Format format>
struct Slice {
  FileRow<format> row;
  int first_column;  ///< of the tile
  int columns;       ///< of the matrix
  bool for_dp4a;
  int side;

  __device__ int column(int word) const {
    return first_column + (for_dp4a ? 32 * quad_lane() + 4 * word : 16 * word + 4 * quad_lane());
  }

  /// A word's integers, each shifted to the top of its byte.
  __device__ std::uint32_t bytes(int word, int bits) const {
    std::uint32_t packed = 0;
    for (int i = 0; i < 4 && column(word) < columns; ++i) {
      packed |= (static_cast<unsigned>(row.integer(column(word) + i)) << (8 - bits) & 255) << 8 * i;
    }
    return packed;
  }
};

/// Weights are read once for each token, so they are marked to leave the caches first.
template <class Vector>
__device__ Vector stream(const void* from) {
  return __ldcs(static_cast<const Vector*>(from));
}

inline constexpr std::uint32_t high_nibbles = 0xF0F0F0F0;

/// The top four bits of 32 weights a side: even words in the high nibbles, odd words in the low.
struct alignas(16) NibblePlane {
  std::uint32_t pairs[2][32][4];

  struct Share {
    uint4 pairs[2];
    __device__ std::uint32_t word(int side, int i) const {
      return component(pairs[side], i / 2) << (i % 2 * 4) & high_nibbles;
    }
  };
  __device__ Share load(unsigned lane) const {
    return {{stream<uint4>(pairs[0][lane]), stream<uint4>(pairs[1][lane])}};
  }
  template <Format format>
  __device__ void pack(const Slice<format>& slice, int bits) {
    for (int i = 0; i < 4; ++i) {
      pairs[slice.side][lane()][i] = (slice.bytes(2 * i, bits) & high_nibbles) |
                                     (slice.bytes(2 * i + 1, bits) & high_nibbles) >> 4;
    }
  }
};

/// An f16 scale for each row and 32 columns. The lanes of a quad read the same ones.
struct alignas(16) ScalePlane {
  kernels::Half scales[8][2][4];

  struct Share {
    uint4 pairs;
    __device__ float scale(int side, int block) const {
      const float2 pair = unpack_f16(component(pairs, 2 * side + block / 2));
      return block % 2 == 0 ? pair.x : pair.y;
    }
  };
  __device__ Share load(unsigned lane) const { return {stream<uint4>(scales[lane / 4])}; }
  template <Format format>
  __device__ void pack(const Slice<format>& slice) {
    const int column = slice.first_column + 32 * quad_lane();
    scales[fragment_row()][slice.side][quad_lane()] =
        column < slice.columns ? slice.row.scale(column) : 0;
  }
};

/// The float formats: a word is four elements as they are in the file.
template <Format format>
struct alignas(16) Tile {
  using Element = typename FileRow<format>::Element;
  static constexpr int vectors = 4 * sizeof(Element);  ///< of 16 bytes, in a lane's share
  static constexpr int per_vector = 16 / sizeof(Element);
  Element elements[vectors][32][per_vector];

  struct Share {
    uint4 bits[vectors];
    __device__ float4 values(int side, int i) const {
      if constexpr (format == Format::f32) {
        const uint4 v = bits[2 * i + side];
        return {__uint_as_float(v.x), __uint_as_float(v.y), __uint_as_float(v.z),
                __uint_as_float(v.w)};
      } else {
        const std::uint32_t a = component(bits[i], 2 * side);
        const std::uint32_t b = component(bits[i], 2 * side + 1);
        if constexpr (format == Format::f16) return unpack_f16(a, b);
        return {__uint_as_float(a << 16), __uint_as_float(a & 0xFFFF0000), __uint_as_float(b << 16),
                __uint_as_float(b & 0xFFFF0000)};
      }
    }
  };
  __device__ Share load(unsigned lane) const {
    Share share;
#pragma unroll
    for (int i = 0; i < vectors; ++i) share.bits[i] = stream<uint4>(elements[i][lane]);
    return share;
  }
  __device__ void pack(const Slice<format>& slice) {
#pragma unroll 1
    for (int i = 0; i < 32; ++i) {
      const int column = slice.column(i / 4) + i % 4;
      const int index = i / 4 * 8 + 4 * slice.side + i % 4;
      elements[index / per_vector][lane()][index % per_vector] =
          column < slice.columns ? slice.row.data[column] : Element{};
    }
  }
};

template <>
struct Tile<Format::q4_0> {
  NibblePlane nibbles;
  ScalePlane scales;

  struct Share : NibblePlane::Share, ScalePlane::Share {
    static constexpr int group = 32;
    static constexpr float unit = 1.0F / 16;
  };
  __device__ Share load(unsigned lane) const { return {nibbles.load(lane), scales.load(lane)}; }
  __device__ void pack(const Slice<Format::q4_0>& slice) {
    nibbles.pack(slice, 4);
    scales.pack(slice);
  }
};

template <>
struct Tile<Format::q8_0> {
  std::uint32_t words[4][32][4];
  ScalePlane scales;

  struct Share : ScalePlane::Share {
    static constexpr int group = 32;
    static constexpr float unit = 1;
    uint4 words[4];
    __device__ std::uint32_t word(int side, int i) const {
      return component(words[2 * side + i / 4], i % 4);
    }
  };
  __device__ Share load(unsigned lane) const {
    Share share{scales.load(lane), {}};
#pragma unroll
    for (int i = 0; i < 4; ++i) share.words[i] = stream<uint4>(words[i][lane]);
    return share;
  }
  __device__ void pack(const Slice<Format::q8_0>& slice) {
    for (int i = 0; i < 8; ++i) words[2 * slice.side + i / 4][lane()][i % 4] = slice.bytes(i, 8);
    scales.pack(slice);
  }
};

/// A tile is half of a file block, so it repeats that block's f16 scale: 1% more bytes.
template <>
struct Tile<Format::q6_k> {
  NibblePlane nibbles;
  std::uint32_t low_bits[32][2][2];  ///< each byte: two bits for each of four words, lowest first
  std::int8_t group_scales[8][2][8];
  kernels::Half scales[8][2];

  struct Share {
    static constexpr int group = 16;
    static constexpr float unit = 1.0F / 4;
    NibblePlane::Share nibbles;
    uint4 low_bits;
    uint4 group_scales;
    std::uint32_t scales;

    __device__ std::uint32_t word(int side, int i) const {
      const std::uint32_t bits = component(low_bits, 2 * side + i / 4);
      const std::uint32_t placed = i % 4 == 0 ? bits << 2 : bits >> (i % 4 * 2 - 2);
      return nibbles.word(side, i) | (placed & 0x0C0C0C0C);
    }
    __device__ float scale(int side, int index) const {
      // Bytes are stored plus 128. Under the exponent of 2^23 they read as floats, which avoids the
      // slow conversion unit.
      const std::uint32_t four = component(group_scales, 2 * side + index / 4);
      const float biased = __uint_as_float(__byte_perm(four, 0x4B000000, 0x7440 + index % 4));
      const float2 pair = unpack_f16(scales);
      return (biased - (8388608.0F + 128)) * (side == 0 ? pair.x : pair.y);
    }
  };
  __device__ Share load(unsigned lane) const {
    return {nibbles.load(lane), stream<uint4>(low_bits[lane]),
            stream<uint4>(group_scales[lane / 4]), stream<unsigned>(scales[lane / 4])};
  }
  __device__ void pack(const Slice<Format::q6_k>& slice) {
    nibbles.pack(slice, 6);
    for (int half = 0; half < 2; ++half) {
      std::uint32_t bits = 0;
      for (int i = 0; i < 4; ++i) bits |= (slice.bytes(4 * half + i, 6) >> 2 & 0x03030303) << 2 * i;
      low_bits[lane()][slice.side][half] = bits;
      const int index = 2 * quad_lane() + half;
      group_scales[fragment_row()][slice.side][index] =
          slice.row.group_scale(slice.first_column + 16 * index) ^ 0x80;
    }
    if (quad_lane() == 0) scales[fragment_row()][slice.side] = slice.row.scale(slice.first_column);
  }
};

template <Format format>
__device__ Tile<format>* strip_tiles(const Tiles& tiles, int strip) {
  static_assert(sizeof(Tile<format>) == tile_bytes(format));
  return reinterpret_cast<Tile<format>*>(tiles.data) +
         static_cast<std::size_t>(strip) * chunk_count(tiles.columns);
}

}  // namespace carat::cuda
