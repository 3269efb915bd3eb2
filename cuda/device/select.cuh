// The best k logits of a row, in order, by one block.
//
// Each thread finds the best of its own logits. Only the k threads with the best of those can hold
// any of the row's best k, and the k-th of them is a floor that nearly all other logits are under.
#pragma once

#include "cuda/device/results.cuh"

namespace carat::cuda {

/// Orders logits: a NaN first, then by value, then the lower token first. No two are equal.
using RankKey = unsigned long long;

__device__ inline std::uint32_t ordered_bits(float logit) {
  const std::uint32_t bits = __float_as_uint(logit + 0.0F);  // merges -0 with 0, and all NaNs
  return bits >> 31 ? ~bits : bits | 0x80000000;
}
__device__ inline RankKey rank_key(float logit, int token) {
  return static_cast<RankKey>(ordered_bits(logit)) << 32 | ~static_cast<std::uint32_t>(token);
}
__device__ inline int key_token(RankKey key) { return ~static_cast<std::uint32_t>(key); }

/// Writes the `count` largest keys in order. Zeros stand for no key.
__device__ inline void rank_keys(const RankKey* keys, int size, int count, RankKey* best) {
  for (int i = thread(); i < count; i += block_threads) best[i] = 0;
  __syncthreads();
  for (int i = thread(); i < size; i += block_threads) {
    const RankKey key = keys[i];
    int rank = 0;
#pragma unroll 8
    for (int j = 0; j < size; ++j) rank += keys[j] > key;
    if (key != 0 && rank < count) best[rank] = key;
  }
  __syncthreads();
}

template <class Block>
__device__ void run(const SelectTask& task, Block& block) {
  constexpr int sweep = 4 * block_threads;
  auto* const list = reinterpret_cast<RankKey*>(block.shared);
  RankKey* const leaders = list + select_list_keys;
  RankKey* const best = leaders + kernels::max_candidates;
  auto* const listed = reinterpret_cast<int*>(best + kernels::max_candidates);
  const float* logits = at(task.logits, block.index, 0);
  block.wait();

  RankKey own = 0;
#pragma unroll 8
  for (int token = 4 * thread(); token < task.width; token += sweep) {
    const float4 four = load4(logits + token);
#pragma unroll
    for (int i = 0; i < 4; ++i) own = max(own, rank_key(component(four, i), token + i));
  }
  list[thread()] = own;
  rank_keys(list, block_threads, task.count, leaders);

  // If the list overflows, the k-th of what it caught is a higher floor for another try.
  const int sweeps = divide_up(task.width, sweep);
  for (RankKey floor = leaders[task.count - 1];; floor = best[task.count - 1]) {
    if (thread() == 0) *listed = 0;
    __syncthreads();
#pragma unroll 4
    for (int item = thread(); item < task.count * sweeps; item += block_threads) {
      const RankKey leader = leaders[item / sweeps];
      const int token = item % sweeps * sweep + key_token(leader) % sweep / 4 * 4;
      if (leader == 0 || token >= task.width) continue;
      const float4 four = load4(logits + token);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const RankKey key = rank_key(component(four, i), token + i);
        if (key < floor) continue;
        if (const int place = atomicAdd(listed, 1); place < select_list_keys) list[place] = key;
      }
    }
    __syncthreads();
    const int size = *listed;
    rank_keys(list, min(size, select_list_keys), task.count, best);
    if (size <= select_list_keys) break;
  }

  if (thread() < task.count) {
    const int token = key_token(best[thread()]);
    task.output[block.index * kernels::max_candidates + thread()] = {
        token, soft_cap(__ldcg(logits + token), task.soft_cap)};
  }
}

}  // namespace carat::cuda
