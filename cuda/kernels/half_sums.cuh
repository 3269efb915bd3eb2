// A warp's 16 x 8 accumulator for attention: 16 rows of keys or values, in registers, times eight
// rows of queries or weights, in shared memory. With or without tensor cores, it begins and ends as
// a fragment: rows g and g + 8 by columns 2t and 2t + 1.
#pragma once

#include "cuda/kernels/primitives.cuh"

namespace carat::cuda {

/// Of 16 rows by 32 halves, lane 4g + t holds columns 8t to 8t + 7 of rows g and g + 8.
struct HalfShare {
  uint4 top;
  uint4 bottom;

  /// Adds its product with 32 x 8 halves, of which lane 4g + t holds rows 8t to 8t + 7 of column g.
  __device__ void multiply(uint4 b, float4& sums) const {
    mma_f16(sums, {top.x, top.y}, {bottom.x, bottom.y}, {b.x, b.y});
    mma_f16(sums, {top.z, top.w}, {bottom.z, bottom.w}, {b.z, b.w});
  }

  /// Zeroes the columns outside [first, last]: a weight of 0 would not hide a stale NaN.
  __device__ void keep(int first, int last) {
    const auto mask = [&](int pair) {
      const int column = 8 * quad_lane() + 2 * pair;
      return (column >= first && column <= last ? 0xFFFFU : 0) |
             (column + 1 >= first && column + 1 <= last ? 0xFFFF0000U : 0);
    };
    const auto apply = [&](uint4 v) {
      return uint4{v.x & mask(0), v.y & mask(1), v.z & mask(2), v.w & mask(3)};
    };
    top = apply(top);
    bottom = apply(bottom);
  }
};

class MmaHalfSums {
 public:
  using Element = __half;

  __device__ void begin(float4 fragment) { sums_ = fragment; }

  __device__ void add(const HalfShare& a, const std::byte* rows, int row_bytes, int column,
                      unsigned lane) {
    const std::byte* own = rows + lane / 4 * row_bytes + 2 * (column + lane % 4 * 8);
    a.multiply(*reinterpret_cast<const uint4*>(own), sums_);
  }

  __device__ float4 fragment() const { return sums_; }

 private:
  float4 sums_;
};

/// Without tensor cores a lane sums its own columns for all eight rows, and the quad meets last.
class ScalarHalfSums {
 public:
  using Element = float;

  __device__ void begin(float4 fragment) {
#pragma unroll
    for (int n = 0; n < 8; ++n) {
      const bool own = n / 2 == quad_lane();
      sums_[n] = {own ? component(fragment, n % 2) : 0, own ? component(fragment, 2 + n % 2) : 0};
    }
  }

  __device__ void add(const HalfShare& a, const std::byte* rows, int row_bytes, int column,
                      unsigned lane) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float4 top = unpack_f16(component(a.top, 2 * i), component(a.top, 2 * i + 1));
      const float4 bottom = unpack_f16(component(a.bottom, 2 * i), component(a.bottom, 2 * i + 1));
#pragma unroll
      for (int n = 0; n < 8; ++n) {
        const float4 b = *reinterpret_cast<const float4*>(rows + n * row_bytes +
                                                          4 * (column + lane % 4 * 8 + 4 * i));
        sums_[n] = {dot(top, b, sums_[n].x), dot(bottom, b, sums_[n].y)};
      }
    }
  }

  __device__ float4 fragment() const {
    float4 own{};
#pragma unroll
    for (int n = 0; n < 8; n += 2) {
      const float4 total{lane_sum<4>(sums_[n].x), lane_sum<4>(sums_[n + 1].x),
                         lane_sum<4>(sums_[n].y), lane_sum<4>(sums_[n + 1].y)};
      if (n / 2 == quad_lane()) own = total;
    }
    return own;
  }

 private:
  float2 sums_[8];
};

}  // namespace carat::cuda
