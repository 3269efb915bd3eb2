// The last pass of split-K attention, which merges the results over splits of the keys.
#pragma once

#include <cfloat>

#include "cuda/kernels/epilogue.cuh"

namespace carat::cuda {

/// A block for each row and head. Its threads form teams, each as wide as the head, that take the
/// splits in turn. A row with one split gets the bits that attention would have emitted itself.
template <class Block>
__device__ void run(const CombineTask& task, Block& block) {
  const int head_size = task.cache.head_size;
  const int row = block.index / task.heads;
  const DeviceRow& info = task.cache.batch[row];
  const int splits = task.partials.max_splits == 0
                         ? task.partials.splits
                         : key_splits(info.position, info.last_visible[task.cache.pool],
                                      task.cache.window, task.partials.max_splits)
                               .count;
  const int teams = 4 * block_threads / head_size;
  const int team = 4 * thread() / head_size;
  const int column = 4 * thread() % head_size;
  const int first_slot = block.index * task.partials.splits;
  const float2* statistics = reinterpret_cast<const float2*>(task.partials.statistics) + first_slot;
  const float* values = task.partials.values + first_slot * head_size + column;
  const Destination output = task.output;
  block.wait();

  // Every warp needs the statistics of all splits; up to 128 fit in four registers a lane.
  constexpr int held = 4;
  float4 next = team < splits ? load4(values + team * head_size) : float4{};
  float2 own[held];
  float largest = -FLT_MAX;
#pragma unroll
  for (int i = 0; i < held; ++i) {
    own[i] = 32 * i + lane() < splits ? __ldcg(statistics + 32 * i + lane()) : float2{-FLT_MAX, 0};
    largest = fmaxf(largest, own[i].x);
  }
  largest = lane_max(largest);

  float total = 0;
  float4 sum{};
#pragma unroll
  for (int i = 0; i < held; ++i) {
    if (32 * i >= splits) break;
    const float weight = __expf(own[i].x - largest);
    total = fmaf(weight, own[i].y, total);
    float4 parts[8];
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      const int split = 32 * i + team + j * teams;
      const bool present = j * teams < 32 && split < splits;
      parts[j] = i + j == 0 ? next : load4_if(present, values + split * head_size);
    }
#pragma unroll
    for (int j = 0; j < 8; ++j)
      sum = sum + parts[j] * __shfl_sync(all_lanes, weight, team + j * teams);
  }
  total = lane_sum(total);

  auto* const sums = reinterpret_cast<float4*>(block.shared);
  sums[thread()] = sum;
  __syncthreads();
  if (team > 0) return;
  for (int other = 1; other < teams; ++other) sum = sum + sums[thread() + other * head_size / 4];
  emit(output, row, block.index % task.heads * head_size + column, sum * __fdividef(1, total));
}

}  // namespace carat::cuda
