// The encoder's matmul in f16. Its epilogue runs before the sums leave their registers.
#pragma once

#include "cuda/encoder/fragments.cuh"
#include "cuda/kernels/epilogue.cuh"

namespace carat::cuda::encoder {

/// A block computes a square of the output, and each of its warps a part of 64 x 32, which leaves
/// registers for two blocks on a multiprocessor.
inline constexpr int matmul_side = 128;
inline constexpr int warp_rows = 64;
inline constexpr int warp_outputs = 32;
inline constexpr int warps_across = matmul_side / warp_outputs;
inline constexpr int matmul_threads = 32 * warps_across * matmul_side / warp_rows;

/// The 16-byte pieces of a row are permuted by its number, so that those of any eight rows lie on
/// different banks.
struct alignas(128) MatMulTile {
  Half halves[matmul_side][matmul_depth];

  __device__ static int place(unsigned row, int column) { return column ^ row % 8 * 8; }
  __device__ const Half* at(unsigned row, int column) const {
    return &halves[row][place(row, column)];
  }

  /// Has the block start copying. Rows past the last repeat it.
  __device__ void fetch(const HalfRows& matrix, int first_row, int first_column) {
    const int column = threadIdx.x % 8 * 8;
#pragma unroll
    for (int offset = 0; offset < matmul_side; offset += matmul_threads / 8) {
      const unsigned row = offset + threadIdx.x / 8;
      const int from_row = min(first_row + static_cast<int>(row), matrix.rows - 1);
      start_copy(&halves[row][place(row, column)],
                 matrix.halves + from_row * matrix.stride + column + first_column);
    }
  }
};

/// One is multiplied while the others arrive. Two fill Turing's 64 KiB.
inline constexpr int matmul_stages = 2;
struct MatMulStage {
  MatMulTile input;
  MatMulTile weights;
};

__device__ inline float clamp(float value, Bounds bounds) {
  return fminf(fmaxf(value, bounds.low), bounds.high);
}

/// value * sigmoid(gate), which is SiLU if the two are the same.
__device__ inline float gated(float value, float gate) {
  return __fdividef(value, 1 + __expf(-gate));
}

using WarpSums = float4[warp_rows / 16][warp_outputs / 8];

template <Epilogue epilogue>
__device__ __forceinline__ void write_outputs(const MatMulTask& task, const WarpSums& sums,
                                              int first_row, int first_column) {
  constexpr int rows = warp_rows / 8;
  const int width = task.weights.rows;
  const auto row = [&](int i) {
    return first_row + 8 * i + static_cast<int>(threadIdx.x % 32 / 4);
  };
  // Loads come first, as none could pass a store, and repeat the last row rather than branch.
  const auto read_row = [&](int i) { return min(row(i), task.input.rows - 1); };
  float row_scales[rows];
#pragma unroll
  for (int i = 0; i < rows; ++i) row_scales[i] = task.input.scales[read_row(i)];
#pragma unroll
  for (int j = 0; j < warp_outputs / 8; ++j) {
    const int column = first_column + 8 * j + 2 * (threadIdx.x % 4);
    if (column >= width) break;
    const auto pair = [&](const float* values) {
      return *reinterpret_cast<const float2*>(values + column);
    };
    const float2 scales = pair(task.weights.scales);
    const float2 bias = task.bias == nullptr ? float2{} : pair(task.bias);
    float2 y[rows];
#pragma unroll
    for (int i = 0; i < rows; ++i) {
      const float2 sum = side_of(sums[i / 2][j], i % 2);
      y[i] = {clamp(fmaf(sum.x * scales.x, row_scales[i], bias.x), task.bounds),
              clamp(fmaf(sum.y * scales.y, row_scales[i], bias.y), task.bounds)};
    }
    if (task.epilogue != Epilogue::none) {
#pragma unroll
      for (int i = 0; i < rows; ++i) {
        if constexpr (epilogue == Epilogue::silu) {
          y[i] = {gated(y[i].x, y[i].x), gated(y[i].y, y[i].y)};
        } else if constexpr (epilogue == Epilogue::geglu) {
          const float2 gate = pair(task.output + read_row(i) * width);
          y[i] = {gelu(gate.x) * y[i].x, gelu(gate.y) * y[i].y};
        } else {
          const float2 residual = pair(task.output + read_row(i) * width);
          y[i] = {residual.x + y[i].x, residual.y + y[i].y};
        }
      }
    }
#pragma unroll
    for (int i = 0; i < rows; ++i) {
      if (row(i) < task.input.rows)
        *reinterpret_cast<float2*>(task.output + row(i) * width + column) = y[i];
    }
  }
}

/// Each instance has one epilogue, which a task may skip. Any other division spills registers.
template <bool tensor_cores, Epilogue epilogue>
__global__ __launch_bounds__(matmul_threads, 2) void matmul_kernel(const MatMulTask task) {
  extern __shared__ MatMulStage stages[];
  const int first_row = blockIdx.y * matmul_side;
  const int first_column = blockIdx.x * matmul_side;
  const int warp_row = threadIdx.x / 32 / warps_across * warp_rows;
  const int warp_column = threadIdx.x / 32 % warps_across * warp_outputs;
  const int steps = task.input.stride / matmul_depth;
  const auto fetch = [&](int step) {
    if (step < steps) {
      MatMulStage& stage = stages[step % matmul_stages];
      stage.input.fetch(task.input, first_row, step * matmul_depth);
      stage.weights.fetch(task.weights, first_column, step * matmul_depth);
    }
    end_copy_group();
  };

  WarpSums sums = {};
  for (int step = 0; step < matmul_stages - 1; ++step) fetch(step);
  for (int step = 0; step < steps; ++step) {
    await_copies<matmul_stages - 2>();
    fetch(step + matmul_stages - 1);
    const MatMulStage& stage = stages[step % matmul_stages];
#pragma unroll
    for (int k = 0; k < matmul_depth; k += 16) {
      Fragment weights[warp_outputs / 16];
#pragma unroll
      for (int j = 0; j < warp_outputs / 16; ++j)
        weights[j] = load_fragment<Role::b>(stage.weights, warp_column + 16 * j, k);
#pragma unroll
      for (int i = 0; i < warp_rows / 16; ++i) {
        const Fragment input = load_fragment<Role::a>(stage.input, warp_row + 16 * i, k);
#pragma unroll
        for (int j = 0; j < warp_outputs / 16; ++j)
          multiply<tensor_cores>(input, weights[j], sums[i][2 * j], sums[i][2 * j + 1]);
      }
    }
  }
  write_outputs<epilogue>(task, sums, first_row + warp_row, first_column + warp_column);
}

}  // namespace carat::cuda::encoder
