// The ops that only audio needs, in f32. A block has one row of the output, or a part of one.
#pragma once

#include <numbers>

#include "cuda/encoder/rows.cuh"

namespace carat::cuda::encoder {

/// A warp has all the channels of one frequency. Its lanes divide the taps of each filter, so that
/// they read it in whole lines, and lane c % 32 keeps the sum of channel c.
__global__ void subsample_kernel(const SubsampleTask task) {
  using kernels::encoder::max_channels;
  constexpr int lane_channels = max_channels / 32;
  // A lane reads only what it wrote itself.
  __shared__ float inputs[row_warps][9 * max_channels];
  const int own_lane = lane();
  const int frequency = blockIdx.y * row_warps + warp();
  if (frequency * task.channels >= task.output.width) return;

  float* const seen = inputs[warp()];
  const int taps = 9 * task.input_channels;
  for (int tap = own_lane; tap < taps; tap += 32) {
    const int row = 2 * static_cast<int>(blockIdx.x) + tap / 3 % 3 - 1;
    const int column = (2 * frequency + tap % 3 - 1) * task.input_channels + tap / 9;
    const bool is_inside = row >= 0 && row < task.input.rows && column >= 0;
    seen[tap] = is_inside ? task.input.data[row * task.input.width + column] : 0;
  }

  float sums[lane_channels] = {};
  float total = 0;
#pragma unroll
  for (int i = 0; i < lane_channels; ++i) {
    for (int owner = 0; owner < 32 && 32 * i + owner < task.channels; ++owner) {
      const float* const filter = task.filters + (32 * i + owner) * taps;
      float sum = 0;
#pragma unroll 4
      for (int tap = own_lane; tap < taps; tap += 32) sum = fmaf(filter[tap], seen[tap], sum);
      sum = lane_sum(sum);
      total += sum;
      if (own_lane == owner) sums[i] = sum;
    }
  }

  const auto has = [&](int i) { return 32 * i + own_lane < task.channels; };
  float squares = 0;
#pragma unroll
  for (int i = 0; i < lane_channels; ++i) {
    sums[i] = has(i) ? sums[i] - total / task.channels : 0;
    squares = fmaf(sums[i], sums[i], squares);
  }
  const float factor = inverse_rms(lane_sum(squares), task.channels, task.epsilon);
  float* const output = own_row(task.output) + frequency * task.channels;
#pragma unroll
  for (int i = 0; i < lane_channels; ++i) {
    const int channel = 32 * i + own_lane;
    if (has(i)) output[channel] = fmaxf(sums[i] * factor * task.weights[channel], 0);
  }
}

__global__ void sinusoids_kernel(const SinusoidsTask task) {
  const int half = task.output.width / 2;
  float* const output = own_row(task.output);
  for (int i = threadIdx.x; i < half; i += row_threads) {
    const float angle = blockIdx.x * powf(task.base, -static_cast<float>(i) / (half - 1));
    sincospif(angle * std::numbers::inv_pi_v<float>, output + i, output + half + i);
  }
}

/// A warp has one head. Lane d keeps the weight of the row d before the block's.
__global__ void local_attention_kernel(const LocalAttentionTask task) {
  static_assert(kernels::encoder::max_window <= 32);
  const int own_lane = lane();
  const int width = task.queries.width;
  const int first_column = (blockIdx.y * row_warps + warp()) * task.head_size;
  if (first_column >= width) return;
  const int row = blockIdx.x;
  const int visible = min(task.positions.rows, row + 1);
  float* const head = own_row(task.queries) + first_column;

  float score = 0;
  for (int distance = 0; distance < visible; ++distance) {
    const float* const key = task.keys + (row - distance) * width + first_column;
    const float* const position = task.positions.data + distance * width + first_column;
    float sum = 0;
    for (int i = own_lane; i < task.head_size; i += 32)
      sum = fmaf(head[i] * task.query_weights[i], fmaf(key[i], task.key_scale, position[i]), sum);
    sum = lane_sum(sum);
    if (own_lane == distance) score = sum * task.query_scale;
  }
  const float power = own_lane < visible ? expf(task.cap * tanhf(score / task.cap)) : 0;
  const float weight = power / lane_sum(power);

  // Every lane takes part in the shuffles, and overwrites only the queries that it alone read.
  for (int first = 0; first < task.head_size; first += 32) {
    const int i = min(first + own_lane, task.head_size - 1);
    float sum = 0;
    for (int distance = 0; distance < visible; ++distance) {
      sum = fmaf(__shfl_sync(all_lanes, weight, distance),
                 task.values[(row - distance) * width + first_column + i], sum);
    }
    if (first + own_lane < task.head_size) head[i] = sum;
  }
}

/// Each row works out the gates of the rows that it reads, which saves a pass over the input.
__global__ void convolution_kernel(const ConvolutionTask task) {
  const int width = task.output.width;
  const int first_row = static_cast<int>(blockIdx.x) - (task.taps - 1);
  for (int column = threadIdx.x; column < width; column += row_threads) {
    float sum = 0;
    for (int tap = max(-first_row, 0); tap < task.taps; ++tap) {
      const float* const input = task.input + (first_row + tap) * 2 * width + column;
      sum = fmaf(task.filters[column * task.taps + tap], gated(input[0], input[width]), sum);
    }
    own_row(task.output)[column] = sum;
  }
}

}  // namespace carat::cuda::encoder
