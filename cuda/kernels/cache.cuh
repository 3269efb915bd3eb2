// How keys and values lie in a page, and how they get there.
//
//   a cache's part of a page:   [head][run of 32 tokens] { keys   [32 tokens][head_size]
//                                                          values [head_size][32 tokens] }
//
// Either matrix is contiguous along the dimension that attention sums over, so both go from memory
// into fragments with 16-byte loads and never pass through shared memory.
#pragma once

#include "cuda/kernels/primitives.cuh"

namespace carat::cuda {

/// The run that holds `position`, found through a row's page table.
__device__ inline __half* find_run(const CacheView& cache, int table, int head, int position) {
  std::byte* page = cache.pages[table + (position >> cache.page_shift)];
  const std::size_t token =
      (head << cache.page_shift) + (position & ((1 << cache.page_shift) - key_run));
  return reinterpret_cast<__half*>(page + cache.page_offset) + 2 * token * cache.head_size;
}

/// One head, spread over a warp so that a lane holds both elements of each RoPE pair.
template <int head_size>
class WarpHead {
 public:
  __device__ explicit WarpHead(const float* from) {
#pragma unroll
    for (int i = 0; i < count; ++i) parts_[i] = load4(from + column(i));
  }

  __device__ void normalise(float epsilon) {
    float squares = 0;
#pragma unroll
    for (const float4& part : parts_) squares = dot(part, part, squares);
    const float inverse = inverse_rms(lane_sum(squares), head_size, epsilon);
#pragma unroll
    for (float4& part : parts_) part = part * inverse;
  }

  /// Applies RMSNorm and then RoPE. `cos_sin` is a row of cosine and sine pairs.
  __device__ void norm_and_rope(const float* weights, const float* cos_sin, float epsilon) {
    const WarpHead norm(weights);
    float4 angles[count];
#pragma unroll
    for (int i = 0; i < count; ++i) angles[i] = load4(cos_sin + 2 * column(i / 2) + i % 2 * 4);
    normalise(epsilon);
#pragma unroll
    for (int i = 0; i < count / 2; ++i) {
      const float4 a = angles[2 * i];
      const float4 b = angles[2 * i + 1];
      const float4 cosine{a.x, a.z, b.x, b.z};
      const float4 sine{a.y, a.w, b.y, b.w};
      const float4 first = parts_[i] * norm.parts_[i];
      const float4 second = parts_[i + count / 2] * norm.parts_[i + count / 2];
      parts_[i] = first * cosine - second * sine;
      parts_[i + count / 2] = second * cosine + first * sine;
    }
  }

  template <class Element>
  __device__ void store(Element* to) const {
#pragma unroll
    for (int i = 0; i < count; ++i) store4(to + column(i), parts_[i]);
  }

  __device__ void store_strided(__half* to, int stride) const {
#pragma unroll
    for (int i = 0; i < 4 * count; ++i) {
      to[(column(i / 4) + i % 4) * stride] = __float2half(component(parts_[i / 4], i % 4));
    }
  }

 private:
  static constexpr int count = head_size / 128;
  __device__ static int column(int part) { return 128 * part + 4 * lane(); }

  float4 parts_[count];
};

/// A warp stores one head of one row in the run that holds its position.
template <int head_size>
__device__ void store_head(const CacheView& cache, const FreshKeys& fresh, int row, int head,
                           int position, __half* run) {
  WarpHead<head_size> key(at(fresh.keys, row, head * head_size));
  WarpHead<head_size> value(at(fresh.values, row, head * head_size));
  key.norm_and_rope(fresh.norm, at(cache.cos_sin, row, 0), cache.epsilon);
  value.normalise(cache.epsilon);
  key.store(run + position % key_run * head_size);
  value.store_strided(run + key_run * head_size + position % key_run, key_run);
}

/// A warp for each row and head.
template <class Block>
__device__ void run(const StoreTask& task, Block& block) {
  const CacheView& cache = task.cache;
  const int item = block.index * task.block_heads + warp();
  const int row = min(item / cache.heads, task.rows - 1);
  const int head = item % cache.heads;
  const int position = cache.batch[row].position;
  __half* const run = find_run(cache, cache.batch[row].table[cache.pool], head, position);
  block.wait();
  if (warp() >= task.block_heads || item >= task.rows * cache.heads) return;
  if (cache.head_size == 256) return store_head<256>(cache, task.fresh, row, head, position, run);
  store_head<512>(cache, task.fresh, row, head, position, run);
}

}  // namespace carat::cuda
