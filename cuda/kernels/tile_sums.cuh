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

/// Tensor cores. Eight tokens cost what one does.
template <class Share, int tokens>
class MmaSums {
 public:
  __device__ void add(const Share& share, const OperandRows& operand, int chunk) {
#pragma unroll
    for (int n = 0; n < tokens / 8; ++n) {
      // A lane supplies token g, and receives the sums of tokens 2t and 2t + 1.
      // Absent tokens repeat the last one, which needs no branch.
      const auto token = [&](int index) -> const Q8Chunk& {
        return operand.chunk(min(8 * n + index, operand.rows - 1), chunk);
      };
      const LaneWords words = LaneWords::of(token(row_), quad_);
      const float4 scales[2] = {*reinterpret_cast<const float4*>(token(2 * quad_).scales),
                                *reinterpret_cast<const float4*>(token(2 * quad_ + 1).scales)};
#pragma unroll
      for (int group = 0; group < tile_columns / Share::group; ++group) {
        const int4 dots = multiply(share, words, group);
        const float even = component(scales[0], group * Share::group / 32);
        const float odd = component(scales[1], group * Share::group / 32);
        sums_[n].x = fmaf(scaled(dots.x, even), share.scale(0, group), sums_[n].x);
        sums_[n].y = fmaf(scaled(dots.y, odd), share.scale(0, group), sums_[n].y);
        sums_[n].z = fmaf(scaled(dots.z, even), share.scale(1, group), sums_[n].z);
        sums_[n].w = fmaf(scaled(dots.w, odd), share.scale(1, group), sums_[n].w);
        if constexpr (Share::has_offsets) {
          const int4 totals = multiply(Ones{}, words, group);
          const float2 total{scaled(totals.x, even), scaled(totals.y, odd)};
          const float top = share.offset(0, group);
          const float bottom = share.offset(1, group);
          sums_[n] = {fmaf(total.x, top, sums_[n].x), fmaf(total.y, top, sums_[n].y),
                      fmaf(total.x, bottom, sums_[n].z), fmaf(total.y, bottom, sums_[n].w)};
        }
      }
    }
  }

  __device__ void write(float* sums, int /*rows*/) const {
#pragma unroll
    for (int n = 0; n < tokens / 8; ++n) {
      float* to = sums + (8 * n + 2 * quad_lane()) * strip_rows + fragment_row();
      const float4 values = sums_[n] * Share::unit;
      to[0] = values.x;
      to[strip_rows] = values.y;
      to[8] = values.z;
      to[strip_rows + 8] = values.w;
    }
  }

 private:
  // Integer sums start from the bits of 1.5 * 2^23, so they read as that float plus the dot
  // product, and one fused multiply-add both converts and scales them.
  static constexpr int origin_bits = 0x4B400000;
  static constexpr float origin = 12582912.0F;

  __device__ static float scaled(int dot, float scale) {
    return fmaf(__int_as_float(dot), scale, -origin * scale);
  }

  template <class Words>
  __device__ static int4 multiply(const Words& share, const LaneWords& words, int group) {
    int4 dots{origin_bits, origin_bits, origin_bits, origin_bits};
    if constexpr (Share::group == 16) {
      mma_s8(dots, share.word(0, group), share.word(1, group), words[group]);
    } else {
      const int i = 2 * group;
      mma_s8(dots, uint2{share.word(0, i), share.word(0, i + 1)},
             uint2{share.word(1, i), share.word(1, i + 1)}, uint2{words[i], words[i + 1]});
    }
    return dots;
  }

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
      // Wide batches repeat their last row, since a branch would keep loads from running ahead.
      if (tokens == kernels::max_exact_rows && token >= operand.rows) break;
      const Q8Chunk& source = operand.chunk(min(token, operand.rows - 1), chunk);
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
