// Top-k: the best k logits of a row, in order.
//
// It takes two passes. The first finds the maximum of each of 512 strided buckets, which take
// groups of four logits in turn. Only the k buckets with the largest maxima can hold any of the
// row's best k, and the k-th maximum is a floor that nearly all other logits are under. The second
// pass sorts what is left.
#pragma once

#include "cuda/kernels/epilogue.cuh"

namespace carat::cuda {

/// The stride between a bucket's groups of logits.
inline constexpr int sweep = 4 * block_threads;

__device__ inline std::uint32_t ordered_bits(float logit) {
  const std::uint32_t bits = __float_as_uint(logit + 0.0F);  // merges -0 with 0, and all NaNs
  return bits >> 31 ? ~bits : bits | 0x80000000;
}
__device__ inline RankKey rank_key(float logit, int token) {
  return static_cast<RankKey>(ordered_bits(logit)) << 32 | ~static_cast<std::uint32_t>(token);
}
__device__ inline float key_logit(RankKey key) {
  const std::uint32_t bits = key >> 32;
  return __uint_as_float(bits >> 31 ? bits & 0x7FFFFFFF : ~bits);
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

/// A block takes 16 buckets of a row, with 32 threads on each.
template <class Block>
__device__ void run(const PartialTopKTask& task, Block& block) {
  constexpr int buckets = block_threads / partial_top_k_blocks;
  const int row = block.index / partial_top_k_blocks;
  const int first_bucket = block.index % partial_top_k_blocks * buckets;
  const float* logits = at(task.logits, row, 0);
  block.wait();

  RankKey best = 0;
#pragma unroll 4
  for (int token = thread() / buckets * sweep + 4 * (first_bucket + thread() % buckets);
       token < task.width; token += partial_top_k_blocks * sweep) {
    const float4 four = load4(logits + token);
#pragma unroll
    for (int i = 0; i < 4; ++i) best = max(best, rank_key(component(four, i), token + i));
  }
  auto* const keys = reinterpret_cast<RankKey*>(block.shared);
  keys[thread()] = best;
  __syncthreads();
  best = lane_max(keys[lane() * buckets + warp()]);
  if (lane() == 0) task.maxima[row * block_threads + first_bucket + warp()] = best;
}

/// A warp appends to `list` the keys of the bucket that begins at `first_token`, from `floor` up.
__device__ inline void list_bucket(const float* logits, int width, int first_token, RankKey floor,
                                   RankKey* list, int* listed) {
  constexpr int depth = 4;
  for (int first = first_token + lane() * sweep; first < width; first += depth * 32 * sweep) {
    float4 fours[depth];
#pragma unroll
    for (int i = 0; i < depth; ++i)
      fours[i] = load4(logits + min(first + i * 32 * sweep, width - 4));
#pragma unroll
    for (int i = 0; i < 4 * depth; ++i) {
      const int token = first + i / 4 * 32 * sweep + i % 4;
      const RankKey key = rank_key(component(fours[i / 4], i % 4), token);
      if (token >= width || key < floor) continue;
      if (const int place = atomicAdd(listed, 1); place < select_list_keys) list[place] = key;
    }
  }
}

/// A block for each row.
template <class Block>
__device__ void run(const SelectTask& task, Block& block) {
  auto* const list = reinterpret_cast<RankKey*>(block.shared);
  RankKey* const maxima = list + select_list_keys;
  RankKey* const best = maxima + kernels::max_candidates;
  auto* const listed = reinterpret_cast<int*>(best + kernels::max_candidates);
  const float* logits = at(task.logits, block.index, 0);
  block.wait();

  list[thread()] = __ldcg(task.maxima + block.index * block_threads + thread());
  rank_keys(list, block_threads, task.count, maxima);

  // If the list overflows, the k-th of what it caught is a higher floor for another try.

  for (RankKey floor = maxima[task.count - 1];; floor = best[task.count - 1]) {
    if (thread() == 0) *listed = 0;
    __syncthreads();
    for (int rank = warp(); rank < task.count && maxima[rank] != 0; rank += block_warps) {
      list_bucket(logits, task.width, key_token(maxima[rank]) % sweep / 4 * 4, floor, list, listed);
    }
    __syncthreads();
    const int size = *listed;
    rank_keys(list, min(size, select_list_keys), task.count, best);
    if (size <= select_list_keys) break;
  }

  if (thread() < task.count) {
    const int token = key_token(best[thread()]);
    task.output[block.index * kernels::max_candidates + thread()] = {
        token, soft_cap(key_logit(best[thread()]), task.soft_cap)};
  }
}

}  // namespace carat::cuda
