// A warp's accumulators for one strip and up to `tokens` operand rows: on tensor cores, with dp4a,
// and in floats. Each has add(share, operand, chunk) for a tile, and write(sums) to store
// [token][16 rows].
#pragma once

#include "cuda/kernels/tiles.cuh"

namespace carat::cuda {

/// The rows of an operand that a block multiplies, from a warp's first chunk on.
struct OperandRows {
  const std::byte* data;
  int row_bytes;
  int rows;
  int width;  ///< of what remains of a row

  __device__ const Q8Chunk& chunk(int row, int index) const {
    return reinterpret_cast<const Q8Chunk*>(data + row * row_bytes)[index];
  }
};

/// A lane's eight words of a Q8Chunk.
struct LaneWords {
  uint4 halves[2];

  __device__ static LaneWords of(const Q8Chunk& chunk, int quad) {
    return reinterpret_cast<const LaneWords*>(chunk.words)[quad];
  }
  __device__ std::uint32_t operator[](int i) const { return component(halves[i / 4], i % 4); }
};

/// Weights whose product with an operand is its sum, which is what an offset multiplies.
struct Ones {
  __device__ static std::uint32_t word(int /*side*/, int /*i*/) { return 0x01010101; }
};

/// Integer sums start from the bits of 1.5 * 2^23, so they read as that float plus the dot product,
/// and one fused multiply-add both converts and scales them.
inline constexpr int biased_zero = 0x4B400000;

__device__ inline float scale_biased(int dot, float scale) {
  return fmaf(__int_as_float(dot), scale, -12582912.0F * scale);
}

/// A chunk of eight tokens on tensor cores. Lane 4g + t supplies token g, and receives the sums of
/// the tokens 2t and 2t + 1, whose scales it holds.
struct TokenFragment {
  LaneWords words;
  float4 scales[2];

  __device__ static TokenFragment of(const Q8Chunk& own, const Q8Chunk& even, const Q8Chunk& odd,
                                     int quad) {
    return {LaneWords::of(own, quad),
            {*reinterpret_cast<const float4*>(even.scales),
             *reinterpret_cast<const float4*>(odd.scales)}};
  }
};

/// Adds the product of a tile and eight tokens to a fragment. `weights` is a Share, or one that has
/// been unpacked.
template <class Share, class Weights>
__device__ __forceinline__ void add_mma(const Weights& weights, const TokenFragment& tokens,
                                        float4& sums) {
#pragma unroll
  for (int group = 0; group < tile_columns / Share::group; ++group) {
    const auto multiply = [&](const auto& left) {
      int4 dots{biased_zero, biased_zero, biased_zero, biased_zero};
      if constexpr (Share::group == 16) {
        mma_s8(dots, left.word(0, group), left.word(1, group), tokens.words[group]);
      } else {
        const int i = 2 * group;
        mma_s8(dots, uint2{left.word(0, i), left.word(0, i + 1)},
               uint2{left.word(1, i), left.word(1, i + 1)},
               uint2{tokens.words[i], tokens.words[i + 1]});
      }
      const float even = component(tokens.scales[0], group * Share::group / 32);
      const float odd = component(tokens.scales[1], group * Share::group / 32);
      return float4{scale_biased(dots.x, even), scale_biased(dots.y, odd),
                    scale_biased(dots.z, even), scale_biased(dots.w, odd)};
    };
    const auto add = [&](float4 dots, float top, float bottom) {
      sums = {fmaf(dots.x, top, sums.x), fmaf(dots.y, top, sums.y), fmaf(dots.z, bottom, sums.z),
              fmaf(dots.w, bottom, sums.w)};
    };
    add(multiply(weights), weights.scale(0, group), weights.scale(1, group));
    if constexpr (Share::has_offsets) {
      const float4 totals = multiply(Ones{});
      add({totals.x, totals.y, totals.x, totals.y}, weights.offset(0, group),
          weights.offset(1, group));
    }
  }
}

/// Tensor cores. Eight tokens cost what one does.
template <class Share, int tokens>
class MmaSums {
 public:
  __device__ void add(const Share& share, const OperandRows& operand, int chunk) {
#pragma unroll
    for (int n = 0; n < tokens / 8; ++n) {
      // Absent tokens repeat the last one, which needs no branch.
      const auto token = [&](int index) -> const Q8Chunk& {
        return operand.chunk(min(8 * n + index, operand.rows - 1), chunk);
      };
      add_mma<Share>(share,
                     TokenFragment::of(token(row_), token(2 * quad_), token(2 * quad_ + 1), quad_),
                     sums_[n]);
    }
  }

  __device__ void write(float* sums, int /*rows*/) const {
#pragma unroll
    for (int n = 0; n < tokens / 8; ++n) {
      store_fragment(sums_[n] * Share::unit,
                     sums + (8 * n + 2 * quad_lane()) * strip_rows + fragment_row(), strip_rows);
    }
  }

 private:
  const int row_ = fragment_row();
  const int quad_ = quad_lane();
  float4 sums_[tokens / 8] = {};
};

/// Sums that each lane keeps over its own columns, and that meet only at the end.
template <int tokens>
class QuadSums {
 protected:
  __device__ void write_scaled(float* sums, int rows, float unit) const {
#pragma unroll
    for (int token = 0; token < tokens; ++token) {
      if (token >= rows) break;
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        const float sum = lane_sum<4>(sums_[token][side]) * unit;
        if (quad_lane() == 0) sums[token * strip_rows + 8 * side + fragment_row()] = sum;
      }
    }
  }

  const int quad_ = quad_lane();
  float sums_[tokens][2] = {};
};

/// Four-way byte products, for cards without tensor cores.
template <class Share, int tokens>
class Dp4aSums : QuadSums<tokens> {
 public:
  __device__ void add(const Share& share, const OperandRows& operand, int chunk) {
    constexpr int groups = 32 / Share::group;
    constexpr int group_words = Share::group / 4;
    int weights[2][8];
    float scales[2][groups];
    [[maybe_unused]] float offsets[2][groups];
#pragma unroll
    for (int side = 0; side < 2; ++side) {
#pragma unroll
      for (int i = 0; i < 8; ++i) weights[side][i] = share.word(side, i, /*for_dp4a=*/true);
#pragma unroll
      for (int i = 0; i < groups; ++i) {
        scales[side][i] = share.scale(side, groups * this->quad_ + i);
        if constexpr (Share::has_offsets)
          offsets[side][i] = share.offset(side, groups * this->quad_ + i);
      }
    }
#pragma unroll
    for (int token = 0; token < tokens; ++token) {
      if (token >= operand.rows) break;
      const Q8Chunk& source = operand.chunk(token, chunk);
      const LaneWords words = LaneWords::of(source, this->quad_);
      const float scale = source.scales[this->quad_];
#pragma unroll
      for (int side = 0; side < 2; ++side) {
#pragma unroll
        for (int group = 0; group < groups; ++group) {
          int dot = 0;
          int total = 0;
#pragma unroll
          for (int i = group * group_words; i < (group + 1) * group_words; ++i) {
            dot = __dp4a(weights[side][i], static_cast<int>(words[i]), dot);
            total =
                __dp4a(static_cast<int>(Ones::word(side, i)), static_cast<int>(words[i]), total);
          }
          float& sum = this->sums_[token][side];
          sum = fmaf(dot * scale, scales[side][group], sum);
          if constexpr (Share::has_offsets) sum = fmaf(total * scale, offsets[side][group], sum);
        }
      }
    }
  }

  __device__ void write(float* sums, int rows) const {
    this->write_scaled(sums, rows, Share::unit);
  }
};

/// Float weights are multiplied by unquantised activations.
template <class Share, int tokens>
class FloatSums : QuadSums<tokens> {
 public:
  __device__ void add(const Share& share, const OperandRows& operand, int chunk) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int column = chunk * tile_columns + 16 * i + 4 * this->quad_;
      if (column >= operand.width) break;
      const float4 weights[2] = {share.values(0, i), share.values(1, i)};
#pragma unroll
      for (int token = 0; token < tokens; ++token) {
        if (token >= operand.rows) break;
        const float4 x =
            *reinterpret_cast<const float4*>(operand.data + token * operand.row_bytes + 4 * column);
#pragma unroll
        for (int side = 0; side < 2; ++side)
          this->sums_[token][side] = dot(weights[side], x, this->sums_[token][side]);
      }
    }
  }

  __device__ void write(float* sums, int rows) const { this->write_scaled(sums, rows, 1); }
};

}  // namespace carat::cuda
