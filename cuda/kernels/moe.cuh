// MoE routing, and the weighted sum of the experts' results: the tasks around their matmuls.
#pragma once

#include "cuda/kernels/top_k.cuh"

namespace carat::cuda {

/// A warp chooses a row's experts. Lane k ends up with the k-th best.
__device__ inline void choose_experts(const RouteTask& task, int row) {
  constexpr int held = kernels::max_experts / 32;
  RankKey keys[held];
#pragma unroll
  for (int i = 0; i < held; ++i) {
    const int expert = 32 * i + lane();
    const float score = __ldcg(at(task.scores, row, min(expert, task.experts - 1)));
    keys[i] = expert < task.experts ? rank_key(score, expert) : 0;
  }
  RankKey own = 0;
#pragma unroll 1
  for (int k = 0; k < task.used; ++k) {
    RankKey best = 0;
#pragma unroll
    for (const RankKey key : keys) best = max(best, key);
    best = lane_max(best);
#pragma unroll
    for (RankKey& key : keys) key = key == best ? 0 : key;
    if (lane() == k) own = best;
  }
  const bool chosen = lane() < task.used;
  const float score = key_logit(own);
  const float best = __shfl_sync(all_lanes, score, 0);
  const float weight = chosen ? __expf((score - best) * task.score_scale) : 0;
  const float total = lane_sum(weight);
  if (!chosen) return;
  const int expert = key_token(own);
  // The experts of a single row all differ, so each is a group already, and nothing needs sorting.
  if (task.rows == 1) task.groups[lane()] = {expert, lane(), 1};
  task.assignments[row * task.used + lane()] = {expert, lane(),
                                                weight / total * task.scales[expert]};
}

/// One block sorts all assignments by expert. The order within an expert varies from run to run,
/// and changes no result.
__device__ inline void sort_assignments(const RouteTask& task, int* counts, int* next_place) {
  const int assignments = task.rows * task.used;
  const auto expert_of = [&](int i) { return __ldcg(&task.assignments[i].expert); };
  if (thread() < task.experts) counts[thread()] = 0;
  for (int i = thread(); i < task.max_groups; i += block_threads) task.groups[i].rows = 0;
  __syncthreads();
#pragma unroll 4
  for (int i = thread(); i < assignments; i += block_threads) atomicAdd(counts + expert_of(i), 1);
  __syncthreads();
  if (const int expert = thread(); expert < task.experts && counts[expert] > 0) {
    const int shift = __ffs(task.group_rows) - 1;
    int first = 0;
    int group = 0;
#pragma unroll 8
    for (int before = 0; before < expert; ++before) {
      first += counts[before];
      group += (counts[before] + task.group_rows - 1) >> shift;
    }
    next_place[expert] = first;
    for (int done = 0; done < counts[expert]; done += task.group_rows)
      task.groups[group++] = {expert, first + done, min(task.group_rows, counts[expert] - done)};
  }
  __syncthreads();
#pragma unroll 4
  for (int i = thread(); i < assignments; i += block_threads)
    task.assignments[i].place = atomicAdd(next_place + expert_of(i), 1);
}

template <class Block>
__device__ void run(const RouteTask& task, Block& block) {
  if (warp() == 0) prefetch_by_warp(task.scales, round_up(4 * task.experts, 16));
  block.wait();
  if (const int row = block.index * block_warps + warp(); task.chooses && row < task.rows)
    choose_experts(task, row);
  auto* const counts = reinterpret_cast<int*>(block.shared);
  if (task.sorts) sort_assignments(task, counts, counts + kernels::max_experts);
}

/// A block for each row and 2,048 columns.
template <class Block>
__device__ void run(const MixTask& task, Block& block) {
  const int parts = divide_up(task.width, 4 * block_threads);
  const int row = block.index / parts;
  const int column = (block.index % parts * block_threads + thread()) * 4;
  block.wait();
  const kernels::Assignment& own = task.assignments[row * task.used + min(lane(), task.used - 1)];
  const int place = __ldcg(&own.place);
  const float weight = __ldcg(&own.weight);
  float4 sum{};
  constexpr int depth = 8;
  for (int first = 0; first < task.used; first += depth) {
    float4 results[depth];
#pragma unroll
    for (int i = 0; i < depth; ++i) {
      results[i] = load4_if(first + i < task.used && column < task.width,
                            at(task.results, __shfl_sync(all_lanes, place, first + i), column));
    }
#pragma unroll
    for (int i = 0; i < depth; ++i)
      sum = sum + results[i] * __shfl_sync(all_lanes, weight, first + i);
  }
  if (column < task.width) store4(at(task.output, row, column), sum);
}

}  // namespace carat::cuda
