// A product on tensor cores, with all that follows it done before the sums leave their registers.
#pragma once

#include "cuda/dense/fragments.cuh"
#include "cuda/device/results.cuh"

namespace carat::cuda::dense {

/// A block computes a square of the output, and each of its warps a part of 64 x 32, which leaves
/// registers for two blocks on a multiprocessor.
inline constexpr int product_side = 128;
inline constexpr int warp_rows = 64;
inline constexpr int warp_outputs = 32;
inline constexpr int warps_across = product_side / warp_outputs;
inline constexpr int product_threads = 32 * warps_across * product_side / warp_rows;

/// One is multiplied while the others arrive. Three fill Turing's 64 KiB.
inline constexpr int product_stages = 3;
struct ProductStage {
  SharedTile<product_side, product_depth> input;
  SharedTile<product_side, product_depth> weights;
};

__device__ inline float clamp(float value, Bounds bounds) {
  return fminf(fmaxf(value, bounds.low), bounds.high);
}

using WarpSums = float4[warp_rows / 16][warp_outputs / 8];

__device__ __forceinline__ void write_outputs(const ProductTask& task, const WarpSums& sums,
                                              int first_row, int first_column) {
  const int width = task.weights.rows;
#pragma unroll
  for (int j = 0; j < warp_outputs / 8; ++j) {
    const int column = first_column + 8 * j + 2 * quad_lane();
    if (column >= width) break;
    const float2 scales = __ldg(reinterpret_cast<const float2*>(task.weights.scales + column));
    const float2 bias = task.bias == nullptr
                            ? float2{}
                            : __ldg(reinterpret_cast<const float2*>(task.bias + column));
    const auto row_of = [&](int i) { return first_row + 8 * i + fragment_row(); };
    const auto output = [&](int i) {
      return reinterpret_cast<float2*>(task.output + row_of(i) * width + column);
    };
    // Loads come first, as none could pass a store.
    float2 gates[warp_rows / 8];
#pragma unroll
    for (int i = 0; i < warp_rows / 8; ++i)
      gates[i] = task.gated && row_of(i) < task.input.rows ? *output(i) : float2{};
#pragma unroll
    for (int i = 0; i < warp_rows / 8; ++i) {
      if (row_of(i) >= task.input.rows) break;
      const float scale = __ldg(task.input.scales + row_of(i));
      const float2 sum = side_of(sums[i / 2][j], i % 2);
      const float2 y = {clamp(fmaf(sum.x * scales.x, scale, bias.x), task.bounds),
                        clamp(fmaf(sum.y * scales.y, scale, bias.y), task.bounds)};
      *output(i) = task.gated ? float2{gelu(gates[i].x) * y.x, gelu(gates[i].y) * y.y} : y;
    }
  }
}

__global__ __launch_bounds__(product_threads, 2) void product_kernel(const ProductTask task) {
  extern __shared__ ProductStage stages[];
  const int first_row = blockIdx.y * product_side;
  const int first_column = blockIdx.x * product_side;
  const int warp_row = warp() / warps_across * warp_rows;
  const int warp_column = warp() % warps_across * warp_outputs;
  const int stride = task.input.stride;
  const int steps = stride / product_depth;
  const auto fetch = [&](int step) {
    if (step < steps) {
      ProductStage& stage = stages[step % product_stages];
      start_copy<product_threads>(stage.input, task.input.halves + step * product_depth, stride,
                                  first_row, task.input.rows);
      start_copy<product_threads>(stage.weights, task.weights.halves + step * product_depth, stride,
                                  first_column, task.weights.rows);
    }
    end_copy_group();
  };

  WarpSums sums = {};
  for (int step = 0; step < product_stages - 1; ++step) fetch(step);
  for (int step = 0; step < steps; ++step) {
    await_copies<product_stages - 2>();
    fetch(step + product_stages - 1);
    const ProductStage& stage = stages[step % product_stages];
#pragma unroll
    for (int k = 0; k < product_depth; k += 16) {
      Fragment weights[warp_outputs / 16];
#pragma unroll
      for (int j = 0; j < warp_outputs / 16; ++j)
        weights[j] = load_fragment(stage.weights, warp_column + 16 * j, k);
#pragma unroll
      for (int i = 0; i < warp_rows / 16; ++i) {
        const Fragment input = load_fragment(stage.input, warp_row + 16 * i, k);
#pragma unroll
        for (int j = 0; j < warp_outputs / 16; ++j)
          multiply(input, weights[j], sums[i][2 * j], sums[i][2 * j + 1]);
      }
    }
  }
  write_outputs(task, sums, first_row + warp_row, first_column + warp_column);
}

}  // namespace carat::cuda::dense
