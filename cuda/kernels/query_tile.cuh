// What every kernel for prefill attention does around its two matmuls, in the manner of
// FlashAttention-2. A warp keeps 16 queries, their scores and their sums in registers, and passes
// over the keys a run of 32 at a time.
//
// The sums of a head of 512 would not fit in one warp's registers. So two warps share its queries:
// each takes half of every 256 elements, and they add up their scores.
#pragma once

#include <cfloat>

#include "cuda/kernels/cache.cuh"
#include "cuda/kernels/epilogue.cuh"

namespace carat::cuda {

/// A lane's scores of eight keys of a run, for the queries g and g + 8, as four tensor-core
/// fragments with a pair of keys each.
using RunScores = float4[4];

/// One block's queries, and its split of their keys.
template <int head_size>
class QueryTile {
 public:
  /// For `tokens` rows from `first_row` on, which are consecutive positions of one sequence.
  __device__ QueryTile(const PrefillAttentionTask& task, int first_row, int tokens, int first_head,
                       int split)
      : task_(task),
        first_row_(first_row),
        queries_(tokens * task.group),
        first_head_(first_head),
        split_(split),
        first_key_(first_visible(first_row)),
        last_key_(last_visible(first_row + tokens - 1)) {
    const int start = first_key_ / key_run * key_run;
    const int size = round_up(divide_up(last_key_ + 1 - start, task.splits), key_run);
    first_key_ = max(first_key_, start + split * size);
    last_key_ = min(last_key_, start + (split + 1) * size - 1);
  }

 protected:
  /// A head is this many times 256 elements, and so many warps share 16 queries.
  static constexpr int panels = head_size / panel_width;
  /// Fragments of eight elements. Each sixteen of them start at `own_half` of a half of the head.
  using Sums = float4[32];

  /// The state of the online softmax, for a lane's two queries.
  struct Softmax {
    int4 visible;  ///< the first and the last key of each
    float2 peaks;
    float2 totals;  ///< of this lane's keys
  };

  __device__ static unsigned own_half() { return threadIdx.x / 128 % panels * (panel_width / 2); }
  __device__ static int first_query() {
    return threadIdx.x / 32 % (prefill_attention_warps / panels) * 16;
  }

  __device__ Softmax begin_softmax() const {
    const int top = row_of(own_query(0));
    const int bottom = row_of(own_query(1));
    return {{first_visible(top), last_visible(top), first_visible(bottom), last_visible(bottom)},
            {-FLT_MAX, -FLT_MAX},
            {}};
  }

  /// Returns the run from `key` on, or null past the last.
  __device__ const std::byte* find(int key) const {
    const int head = first_head_ >> (__ffs(task_.group) - 1);
    return key <= last_key_ ? find_run(task_.cache, table_, head, key) : nullptr;
  }

  /// Whether the run from `key` on has places that none of the queries sees.
  __device__ bool is_partly_hidden(int key) const {
    return key < first_key_ || key + key_run - 1 > last_key_;
  }

  /// Applies QK-norm and RoPE. A lane's shares i and i + 4 hold both elements of each RoPE pair.
  __device__ __forceinline__ void load_queries(HalfShare (&queries)[8]) const {
    const auto column = [&](int four) {
      const int share = four / 2;
      return share / (8 / panels) * panel_width + own_half() + share % (8 / panels) * 32 +
             8 * (threadIdx.x % 4) + four % 2 * 4;
    };
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const int query = own_query(side);
      const float* head = at(task_.queries, row_of(query), head_of(query) * head_size);
      float4 fours[16];
      float squares = 0;
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        fours[i] = load4(head + column(i));
        const float4 others = panels == 2 ? load4(head + (column(i) ^ panel_width / 2)) : float4{};
        squares += dot(fours[i], fours[i]) + dot(others, others);
      }
      const float inverse = inverse_rms(lane_sum<4>(squares), head_size, task_.cache.epsilon);
      const auto normed = [&](int i) {
        return fours[i] * inverse *
               __ldg(reinterpret_cast<const float4*>(task_.query_norm + column(i)));
      };
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const float* angles = at(task_.cache.cos_sin, row_of(query), 2 * column(i));
        fours[i] = normed(i);
        fours[i + 8] = normed(i + 8);
        rotate(fours[i], fours[i + 8], load4(angles), load4(angles + 4));
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const float4 low = fours[2 * i];
        const float4 high = fours[2 * i + 1];
        (side == 0 ? queries[i].top : queries[i].bottom) = {
            pack_f16(low.x, low.y), pack_f16(low.z, low.w), pack_f16(high.x, high.y),
            pack_f16(high.z, high.w)};
      }
    }
  }

  /// The online softmax. It turns scores into weights. The lane's first pair of keys begins at
  /// `key`, and its pairs are `pair_stride` apart.
  template <int pair_stride>
  __device__ __forceinline__ static void weigh(RunScores& scores, int key, Softmax& softmax,
                                               Sums& sums) {
    const int4 visible = softmax.visible;
    float2& peaks = softmax.peaks;
    float2& totals = softmax.totals;
    float2 highest = peaks;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const auto masked = [&](float score, int odd, int first, int last) {
        const int own = key + pair_stride * j + odd;
        return own >= first && own <= last ? score : -INFINITY;
      };
      float4& four = scores[j];
      four = {masked(four.x, 0, visible.x, visible.y), masked(four.y, 1, visible.x, visible.y),
              masked(four.z, 0, visible.z, visible.w), masked(four.w, 1, visible.z, visible.w)};
      highest = {fmaxf(highest.x, fmaxf(four.x, four.y)), fmaxf(highest.y, fmaxf(four.z, four.w))};
    }
    // After the first runs a peak seldom rises, so the sums seldom have to shrink.
    if (__any_sync(all_lanes, highest.x > peaks.x || highest.y > peaks.y)) {
      highest = {lane_max<4>(highest.x), lane_max<4>(highest.y)};
      const float top = __expf(peaks.x - highest.x);
      const float bottom = __expf(peaks.y - highest.y);
      peaks = highest;
      totals = {totals.x * top, totals.y * bottom};
#pragma unroll
      for (float4& four : sums) four = four * float4{top, top, bottom, bottom};
    }
#pragma unroll
    for (float4& four : scores) {
      four = each(four - float4{peaks.x, peaks.x, peaks.y, peaks.y},
                  [](float x) { return __expf(x); });
      totals = {totals.x + (four.x + four.y), totals.y + (four.z + four.w)};
    }
  }

  /// Turns the fragments into rows in shared memory, 64 elements at a time, and stores them. With
  /// several splits, the sums stay undivided and their statistics are stored too.
  __device__ __forceinline__ void store(const Sums& sums, const Softmax& softmax,
                                        std::byte* shared) const {
    constexpr int stride = 64 + 8;  // padded for the banks
    float* const rows = reinterpret_cast<float*>(shared) + warp() * 16 * stride;
    float* const own = rows + fragment_row() * stride + 2 * quad_lane();
    const float2 totals = {lane_sum<4>(softmax.totals.x), lane_sum<4>(softmax.totals.y)};
    const float top = task_.splits > 1 ? 1 : __fdividef(1, totals.x);
    const float bottom = task_.splits > 1 ? 1 : __fdividef(1, totals.y);
    if (task_.splits > 1) {
      store_statistics(0, {softmax.peaks.x, totals.x});
      store_statistics(1, {softmax.peaks.y, totals.y});
    }
#pragma unroll
    for (int slab = 0; slab < 4; ++slab) {
#pragma unroll
      for (int n = 0; n < 8; ++n) {
        const float4 four = sums[8 * slab + n];
        *reinterpret_cast<float2*>(own + 8 * n) = {four.x * top, four.y * top};
        *reinterpret_cast<float2*>(own + 8 * stride + 8 * n) = {four.z * bottom, four.w * bottom};
      }
      __syncwarp();
      const int element = slab / 2 * head_size / 2 + own_half() + slab % 2 * 64 + lane() % 16 * 4;
#pragma unroll 1
      for (int pair = 0; pair < 16 && first_query() + pair < queries_; pair += 2) {
        const int row = pair + lane() / 16;
        const int query = min(first_query() + row, queries_ - 1);
        const int column = (head_of(query) * task_.splits + split_) * head_size + element;
        emit(task_.output, row_of(query),
             first_query() + row < queries_ ? column : task_.output.width,
             *reinterpret_cast<float4*>(rows + row * stride + lane() % 16 * 4));
      }
      __syncwarp();
    }
  }

  const PrefillAttentionTask& task_;
  const int first_row_;
  const int queries_;
  const int first_head_;
  const int split_;
  int first_key_;
  int last_key_;
  const int table_ = task_.cache.batch[first_row_].table[task_.cache.pool];

 private:
  /// Spare places repeat the last query.
  __device__ int own_query(int side) const {
    return min(first_query() + 8 * side + fragment_row(), queries_ - 1);
  }
  __device__ int row_of(int query) const {
    return first_row_ + (query >> (__ffs(task_.group) - 1));
  }
  __device__ int head_of(int query) const { return first_head_ + (query & (task_.group - 1)); }

  __device__ int first_visible(int row) const {
    const CacheView& cache = task_.cache;
    return cache.window > 0 ? max(cache.batch[row].position - cache.window + 1, 0) : 0;
  }
  __device__ int last_visible(int row) const {
    return task_.cache.batch[row].last_visible[task_.cache.pool];
  }

  __device__ void store_statistics(int side, float2 statistics) const {
    const int query = first_query() + 8 * side + fragment_row();
    if (query >= queries_ || quad_lane() != 0 || own_half() != 0) return;
    const int slot = (row_of(query) * task_.heads + head_of(query)) * task_.splits + split_;
    reinterpret_cast<float2*>(task_.statistics)[slot] = statistics;
  }
};

/// Runs `Kernel`, which is a QueryTile, on each run of consecutive tokens in the block's
/// rows.
template <class Kernel, class Block>
__device__ __forceinline__ void run_query_tiles(const PrefillAttentionTask& task, Block& block) {
  const int groups = task.heads / task.group;
  const int tile_blocks = groups * task.splits;
  const int tile = block.index / tile_blocks;
  const bool is_lone = tile < task.lone_rows;
  // Later rows see more keys, so they start first.
  int row = is_lone ? tile : task.lone_rows + (task.blocks / tile_blocks - 1 - tile) * task.tokens;
  const int end = is_lone ? row + 1 : min(row + task.tokens, task.rows);
  block.wait();
  while (row < end) {
    const int tokens = run_length(task.cache, row, end);
    Kernel(task, row, tokens, block.index % groups * task.group, block.index / groups % task.splits)
        .run(block.shared);
    row += tokens;
    __syncthreads();
  }
}

}  // namespace carat::cuda
