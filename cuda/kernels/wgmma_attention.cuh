// Prefill attention on Hopper, over an f16 cache. The tensor cores read keys and values from shared
// memory by themselves, once for each warpgroup's 64 queries, so no register has to hold them.
#pragma once

#include "cuda/kernels/query_tile.cuh"
#include "cuda/kernels/wgmma.cuh"

namespace carat::cuda {

/// A stage of shared memory holds one run of 32 tokens, as swizzled matrices:
///
///   | keys: [head size / 64][32 tokens][64 elements] | values: [head size][32 tokens] |
template <int head_size>
class WgmmaAttention : QueryTile<head_size> {
  using Tile = QueryTile<head_size>;

 public:
  using Tile::Tile;

  __device__ __forceinline__ void run(std::byte* shared) {
    std::byte* const ring = align_for_swizzle(shared);
    int key = this->first_key_ / key_run * key_run;
#pragma unroll 1
    for (int stage = 0; stage < stages - 1; ++stage)
      fetch(this->find(key + stage * key_run), ring + stage * stage_bytes);
    const std::byte* next_run = this->find(key + (stages - 1) * key_run);
    RowFragment queries[16];
    load_fragments(queries);
    typename Tile::Sums sums = {};
    typename Tile::Softmax softmax = this->begin_softmax();

#pragma unroll 1
    for (int stage = 0; key <= this->last_key_; key += key_run) {
      std::byte* const keys = ring + stage * stage_bytes;
      std::byte* const values = keys + Run::matrix_bytes;
      await_copies_for_wgmma<stages - 2>();
      if (this->is_partly_hidden(key)) zero_hidden_values(values, key);

      RunScores scores = {};
      start_scores(queries, keys, scores);
      fetch(next_run, stage == 0 ? ring + (stages - 1) * stage_bytes : keys - stage_bytes);
      next_run = this->find(key + stages * key_run);
      await_wgmmas<0>();
      pin(scores);

      if constexpr (Tile::panels == 2) add_other_half(scores, ring + stages * stage_bytes);
      Tile::template weigh<8>(scores, key + 2 * (threadIdx.x % 4), softmax, sums);
      mix(scores, values, sums);
      stage = stage == stages - 1 ? 0 : stage + 1;
    }
    await_copies<0>();
    this->store(sums, softmax, shared);
  }

 private:
  using Run = KvRun<Format::f16, head_size>;
  using Keys = Swizzled<128>;
  using Values = Swizzled<2 * key_run>;
  static constexpr int stage_bytes = 2 * Run::matrix_bytes;
  static constexpr int stages = wgmma_attention_ring_bytes / stage_bytes;

  __device__ static unsigned key_offset(unsigned element) {
    return element / 64 * key_run * 128 + element % 64 * 2;
  }

  /// Has the block start copying a run, unless it is null.
  __device__ __forceinline__ static void fetch(const std::byte* run, std::byte* stage) {
    constexpr unsigned key_pieces = head_size / 8;
    constexpr int step = 16 * prefill_attention_threads;
    const std::byte* const from = run + 16 * threadIdx.x;
    const unsigned piece = threadIdx.x % key_pieces;
    std::byte* const values =
        stage + Run::matrix_bytes + Values::offset(threadIdx.x / 4, threadIdx.x % 4);
#pragma unroll
    for (int i = 0; i < Run::matrix_bytes / step; ++i) {
      const unsigned key = threadIdx.x / key_pieces + i * (prefill_attention_threads / key_pieces);
      std::byte* const keys = stage + key_offset(piece / 8 * 64) + Keys::offset(key, piece % 8);
      start_padded_copy(run != nullptr, keys, from + i * step, 16);
      start_padded_copy(run != nullptr, values + i * step, from + Run::matrix_bytes + i * step, 16);
    }
    end_copy_group();
  }

  /// A weight of 0 would not hide a stale NaN.
  __device__ void zero_hidden_values(std::byte* values, int first_key) const {
    const int key = threadIdx.x % key_run;
    const bool is_seen = first_key + key >= this->first_key_ && first_key + key <= this->last_key_;
#pragma unroll 1
    for (int row = threadIdx.x / key_run; !is_seen && row < head_size;
         row += prefill_attention_warps) {
      reinterpret_cast<std::uint16_t*>(values + Values::offset(row, key / 8))[key % 8] = 0;
    }
    publish_to_wgmma();
  }

  /// Gives lane t of a quad the word t of each of the quad's lanes.
  __device__ static uint4 transpose_in_quad(uint4 v) {
    const auto exchange = [](unsigned& low, unsigned& high, int distance) {
      const bool is_upper = (threadIdx.x & distance) != 0;
      const unsigned other = __shfl_xor_sync(all_lanes, is_upper ? low : high, distance);
      low = is_upper ? other : low;
      high = is_upper ? high : other;
    };
    exchange(v.x, v.y, 1);
    exchange(v.z, v.w, 1);
    exchange(v.x, v.z, 2);
    exchange(v.y, v.w, 2);
    return v;
  }

  __device__ __forceinline__ void load_fragments(RowFragment (&queries)[16]) const {
    HalfShare shares[8];
    this->load_queries(shares);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const uint4 top = transpose_in_quad(shares[i].top);
      const uint4 bottom = transpose_in_quad(shares[i].bottom);
      queries[2 * i] = {{top.x, top.y}, {bottom.x, bottom.y}};
      queries[2 * i + 1] = {{top.z, top.w}, {bottom.z, bottom.w}};
    }
  }

  __device__ __forceinline__ static void start_scores(const RowFragment (&queries)[16],
                                                      const std::byte* keys, RunScores& scores) {
    const std::uint64_t own = Keys::descriptor(keys + key_offset(Tile::own_half()));
    pin(scores);
    begin_wgmma_group();
#pragma unroll
    for (int i = 0; i < 16; ++i)
      wgmma_f16_32(scores, queries[i], own + key_offset(i / 8 * head_size / 2 + i % 8 * 16) / 16);
    end_wgmma_group();
  }

  /// Leaves both warpgroups with the sum of their scores.
  __device__ __forceinline__ static void add_other_half(RunScores& scores, std::byte* shared) {
    auto* const meeting = reinterpret_cast<float4*>(shared);
#pragma unroll
    for (int j = 0; j < 4; ++j) meeting[j * prefill_attention_threads + threadIdx.x] = scores[j];
    __syncthreads();
#pragma unroll
    for (int j = 0; j < 4; ++j)
      scores[j] = scores[j] + meeting[j * prefill_attention_threads + (threadIdx.x ^ 128)];
  }

  __device__ __forceinline__ static void mix(const RunScores& w, const std::byte* values,
                                             typename Tile::Sums& sums) {
    const auto fragment = [&](int j) -> RowFragment {
      return {{pack_f16(w[j].x, w[j].y), pack_f16(w[j + 1].x, w[j + 1].y)},
              {pack_f16(w[j].z, w[j].w), pack_f16(w[j + 1].z, w[j + 1].w)}};
    };
    const RowFragment weights[2] = {fragment(0), fragment(2)};
    const std::uint64_t own = Values::descriptor(values + Values::offset(Tile::own_half(), 0));
    pin(sums);
    begin_wgmma_group();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const unsigned offset = Values::offset(i % 2 * head_size / 2, i / 2 * 2);
      wgmma_f16_128(sums + i % 2 * 16, weights[i / 2], own + offset / 16);
    }
    end_wgmma_group();
    await_wgmmas<0>();
    pin(sums);
  }
};

}  // namespace carat::cuda
