// The encoder's ops that take a row at a time. A block has one row, and each thread four columns of
// every 512.
#pragma once

#include "cuda/encoder/matmul.cuh"
#include "cuda/kernels/file_rows.cuh"

namespace carat::cuda::encoder {

inline constexpr int row_warps = 4;
inline constexpr int row_threads = 32 * row_warps;

template <class Body>
__device__ void for_own_columns(int width, const Body& body) {
#pragma unroll 4
  for (int column = 4 * threadIdx.x; column < width; column += 4 * row_threads) body(column);
}

__device__ inline float* own_row(const PatchRows& buffer) {
  return buffer.data + blockIdx.x * buffer.width;
}

/// Through L1, where the next pass over the row finds it.
__device__ inline float4 read4(const float* from) { return *reinterpret_cast<const float4*>(from); }
__device__ inline float4 splat(float value) { return {value, value, value, value}; }

/// Every warp's value, in every thread.
__device__ inline float4 gather_warps(float value) {
  static_assert(row_warps == 4);
  __shared__ float4 values;
  __syncthreads();
  if (lane() == 0) reinterpret_cast<float*>(&values)[warp()] = value;
  __syncthreads();
  return values;
}

__device__ inline float largest(float4 v) { return fmaxf(fmaxf(v.x, v.y), fmaxf(v.z, v.w)); }
__device__ inline float block_sum(float value) {
  return dot(gather_warps(lane_sum(value)), splat(1));
}

/// `read(column)` gives four values.
template <class Read>
__device__ void round_row(int columns, const HalfRows& output, const Read& read) {
  float peak = 0x1p-100F;  // keeps both powers below finite
  for_own_columns(columns, [&](int column) {
    peak = fmaxf(peak, largest(each(read(column), [](float x) { return fabsf(x); })));
  });
  // The peak becomes at least 2^14 and less than 2^15.
  constexpr unsigned exponent_bits = 0x7F800000;
  peak = largest(gather_warps(lane_max(peak)));
  const float scale = __uint_as_float(__float_as_uint(peak) & exponent_bits) * 0x1p-14F;
  const float inverse = 1 / scale;
  if (threadIdx.x == 0) output.scales[blockIdx.x] = scale;
  auto* const halves = reinterpret_cast<__half*>(output.halves) + blockIdx.x * output.stride;
  for_own_columns(output.stride, [&](int column) {
    store4(halves + column, column < columns ? read(column) * inverse : float4{});
  });
}

__global__ void round_kernel(const RoundTask task) {
  const float* const row = own_row(task.input);
  round_row(task.input.width, task.output, [&](int column) {
    return each(read4(row + column), [&](float x) { return clamp(x, task.bounds); });
  });
}

template <Format format>
__global__ void round_weights_kernel(const RoundWeightsTask task, std::size_t row_bytes) {
  const FileRow<format> row = {task.input.data + blockIdx.x * row_bytes};
  round_row(task.input.columns, task.output, [&](int at) {
    return float4{row.weight(at), row.weight(at + 1), row.weight(at + 2), row.weight(at + 3)};
  });
}

__global__ void patchify_kernel(const PatchifyTask task) {
  const int side = task.output.side;
  const int pitch = side * task.output.columns;
  const int x = blockIdx.x % task.output.columns;
  const int y = blockIdx.x / task.output.columns;
  const std::uint8_t* const corner = task.rgb + 3 * side * (y * pitch + x);
  for (int column = threadIdx.x; column < task.output.width; column += row_threads) {
    const int plane = column / (side * side);
    own_row(task.output)[column] =
        corner[3 * (column / side % side * pitch + column % side) + plane] * task.scale +
        task.shift;
  }
}

__global__ void normalise_kernel(const NormTask task) {
  const int width = task.input.width;
  const float* const input = own_row(task.input);
  float4 mean = {};
  if (task.centred) {
    // Summed from its first value, a flat row has no error for a tiny variance to magnify.
    const float origin = input[0];
    float sum = 0;
    for_own_columns(width, [&](int column) {
      sum = dot(read4(input + column) - splat(origin), splat(1), sum);
    });
    mean = splat(origin + block_sum(sum) / width);
  }
  float squares = 0;
  for_own_columns(width, [&](int column) {
    const float4 x = read4(input + column) - mean;
    squares = dot(x, x, squares);
  });
  const float factor = task.scale * inverse_rms(block_sum(squares), width, task.epsilon);
  float* const output = task.output + blockIdx.x * width;
  for_own_columns(width, [&](int column) {
    float4 y = (read4(input + column) - mean) * factor;
    if (task.weights != nullptr) y = y * read4(task.weights + column);
    if (task.bias != nullptr) y = y + read4(task.bias + column);
    if (task.silu) y = each(y, [](float x) { return gated(x, x); });
    store4(output + column, task.adds ? y + read4(output + column) : y);
  });
}

__global__ void positions_kernel(const PositionsTask task) {
  float* const output = own_row(task.output);
  for_own_columns(task.output.width, [&](int column) {
    const auto read = [&](const HalfRows& table, int row) {
      const uint2 four =
          *reinterpret_cast<const uint2*>(table.halves + row * table.stride + column);
      return unpack_f16(four.x, four.y) * table.scales[row];
    };
    store4(output + column, read4(output + column) +
                                read(task.across, blockIdx.x % task.output.columns) +
                                read(task.down, blockIdx.x / task.output.columns));
  });
}

__global__ void pool_kernel(const PoolTask task) {
  const int ratio = task.output.side / task.input.side;
  const int x = blockIdx.x % task.output.columns;
  const int y = blockIdx.x / task.output.columns;
  for_own_columns(task.output.width, [&](int column) {
    float4 sum = {};
    for (int i = 0; i < ratio * ratio; ++i) {
      const int row = (y * ratio + i / ratio) * task.input.columns + x * ratio + i % ratio;
      sum = sum + read4(task.input.data + row * task.input.width + column);
    }
    sum = sum * task.factor;
    if (task.centre != nullptr) sum = sum - read4(task.centre + column);
    if (task.weights != nullptr) sum = sum * read4(task.weights + column);
    store4(own_row(task.output) + column, sum);
  });
}

}  // namespace carat::cuda::encoder
