// Paged attention for prefill, in the manner of FlashAttention-2. A warp keeps 16 queries, their
// scores and their sums in registers. The block's warps share the keys and values, which pass
// through shared memory in panels of 32 tokens by 256 elements.
//
// The sums of a head of 512 would not fit in one warp's registers. So two warps share its queries:
// each takes half of every panel, and they add up their scores.
#pragma once

#include <cfloat>

#include "cuda/kernels/cache.cuh"
#include "cuda/kernels/epilogue.cuh"

namespace carat::cuda {

/// The keys or the values of one run in shared memory, in the format of the cache. The padding puts
/// whatever a warp reads at once on different banks, with or without tensor cores.
template <Format format>
struct Panel {
  static constexpr bool quantised = format == Format::q8_0;
  static constexpr int element_bytes = quantised ? 1 : 2;
  static constexpr int key_bytes = panel_width * element_bytes;  ///< of one token
  static constexpr int value_bytes = key_run * element_bytes;    ///< of one element
  static constexpr int value_scales = panel_width * (value_bytes + 8);

  std::byte* data;

  __device__ std::byte* key_row(unsigned octet, unsigned index) const {
    return data + (8 * octet + index) * (key_bytes + 64) + octet * 32;
  }
  /// `first` is even.
  __device__ std::byte* value_row(unsigned first, unsigned index) const {
    return data + first * (value_bytes + 8) + index * value_bytes + index / 2 * 16;
  }

  /// Returns eight halves of the key 8 * octet + index, from `first` + 8 * `quad` on.
  __device__ uint4 keys(unsigned octet, unsigned index, unsigned first, unsigned quad) const {
    const std::byte* row = key_row(octet, index);
    const std::byte* own = row + (first + 8 * quad) * element_bytes;
    if constexpr (quantised) {
      const auto* scales = reinterpret_cast<const std::uint16_t*>(row + key_bytes);
      return widen_q8(*reinterpret_cast<const uint2*>(own), eight_of(scales[first / 32]));
    } else {
      return *reinterpret_cast<const uint4*>(own);
    }
  }

  /// Returns the element `first` + `index` of the eight values from 8 * octet on, as halves.
  __device__ uint4 values(unsigned first, unsigned index, unsigned octet) const {
    const std::byte* own = value_row(first, index) + 8 * octet * element_bytes;
    if constexpr (quantised) {
      const auto* scales = reinterpret_cast<const uint4*>(data + value_scales);
      return widen_q8(*reinterpret_cast<const uint2*>(own), scales[first / 32 * 4 + octet]);
    } else {
      return *reinterpret_cast<const uint4*>(own);
    }
  }

  /// These two have the block start copying a run's elements from `first` on.
  template <int head_size>
  __device__ void fetch_keys(const std::byte* run, int first) const {
    using Run = KvRun<format, head_size>;
    constexpr unsigned pieces = key_bytes / 16;
    const unsigned own = threadIdx.x / pieces;
    std::byte* const to = key_row(own / 8, own % 8) + threadIdx.x % pieces * 16;
    const std::byte* const from = run + Run::key(own, first) + threadIdx.x % pieces * 16;
#pragma unroll
    for (int key = 0; key < key_run; key += prefill_attention_threads / pieces)
      start_copy(to + (key_row(key / 8, 0) - data), from + Run::key(key, 0));
    if (const unsigned key = threadIdx.x; quantised && key < key_run)
      start_copy(key_row(key / 8, key % 8) + key_bytes, run + Run::key_scale(key, first));
  }

  template <int head_size>
  __device__ void fetch_values(const std::byte* run, int first) const {
    using Run = KvRun<format, head_size>;
    constexpr unsigned pieces = value_bytes / 16;
    std::byte* const to = value_row(0, threadIdx.x / pieces) + threadIdx.x % pieces * 16;
    const std::byte* const from = run + Run::value(0, first) + 16 * threadIdx.x;
#pragma unroll
    for (int row = 0; row < panel_width; row += prefill_attention_threads / pieces)
      start_copy(to + (value_row(row, 0) - data), from + row * value_bytes);
    if (const unsigned i = threadIdx.x; quantised && i < panel_width / 32 * 4)
      start_copy(data + value_scales + 16 * i, run + Run::value_scale(0, first) + 16 * i);
  }

  /// Zeroes the values outside [first, last]: a weight of 0 would not hide a stale NaN.
  __device__ void keep_values(int first, int last) const {
    const int key = threadIdx.x % key_run;
    const int rows = key >= first && key <= last ? 0 : quantised ? panel_width / 32 : panel_width;
#pragma unroll 1
    for (int row = threadIdx.x / key_run; row < rows; row += prefill_attention_warps) {
      std::byte* halves = quantised ? data + value_scales + 2 * key_run * row : value_row(0, row);
      reinterpret_cast<std::uint16_t*>(halves)[key] = 0;
    }
    __syncthreads();
  }
};

/// Lane 4g + t has, for the queries g and g + 8, the scores of the keys 8t to 8t + 7 of a run. Pair
/// j of them is a tensor-core fragment.
using RunScores = float4[4];

/// The two matmuls of attention on tensor cores. `queries` holds 32 elements from `first` on, and
/// `sums` eight elements for each of its fragments.
struct MmaAttention {
  template <Format format>
  __device__ static void score(const HalfShare& queries, Panel<format> panel, unsigned first,
                               RunScores& scores) {
    const unsigned row = threadIdx.x % 32 / 4;
#pragma unroll
    for (int j = 0; j < 4; ++j)
      queries.multiply(panel.keys(row / 2, row % 2 + 2 * j, first, threadIdx.x % 4), scores[j]);
  }

  template <Format format, int count>
  __device__ static void mix(const RunScores& w, Panel<format> panel, unsigned first,
                             float4 (&sums)[count]) {
    const HalfShare weights = {{pack_f16(w[0].x, w[0].y), pack_f16(w[1].x, w[1].y),
                                pack_f16(w[2].x, w[2].y), pack_f16(w[3].x, w[3].y)},
                               {pack_f16(w[0].z, w[0].w), pack_f16(w[1].z, w[1].w),
                                pack_f16(w[2].z, w[2].w), pack_f16(w[3].z, w[3].w)}};
#pragma unroll
    for (int n = 0; n < count; ++n)
      weights.multiply(panel.values(first + 8 * n, threadIdx.x % 32 / 4, threadIdx.x % 4), sums[n]);
  }
};

/// The same without tensor cores. The lanes of a quad take turns to hand their queries, and then
/// their weights, to the other three.
struct ScalarAttention {
  template <Format format>
  __device__ static void score(const HalfShare& queries, Panel<format> panel, unsigned first,
                               RunScores& scores) {
#pragma unroll 1
    for (int owner = 0; owner < 4; ++owner) {
      const auto take = [&](std::uint32_t pair) { return __shfl_sync(all_lanes, pair, owner, 4); };
      const auto take_eight = [&](uint4 v) {
        return Eight::of({take(v.x), take(v.y), take(v.z), take(v.w)});
      };
      const Eight top = take_eight(queries.top);
      const Eight bottom = take_eight(queries.bottom);
#pragma unroll
      for (int i = 0; i < 8; ++i)
        add(top, bottom, panel.keys(threadIdx.x % 4, i, first, owner), i % 2, scores[i / 2]);
    }
  }

  template <Format format, int count>
  __device__ static void mix(const RunScores& w, Panel<format> panel, unsigned first,
                             float4 (&sums)[count]) {
#pragma unroll 1
    for (int owner = 0; owner < 4; ++owner) {
      const auto take = [&](float4 own) {
        return each(own, [&](float x) { return __shfl_sync(all_lanes, x, owner, 4); });
      };
      const Eight top = {take({w[0].x, w[0].y, w[1].x, w[1].y}),
                         take({w[2].x, w[2].y, w[3].x, w[3].y})};
      const Eight bottom = {take({w[0].z, w[0].w, w[1].z, w[1].w}),
                            take({w[2].z, w[2].w, w[3].z, w[3].w})};
#pragma unroll
      for (int i = 0; i < 2 * count; ++i) {
        add(top, bottom, panel.values(first + i / 2 * 8, threadIdx.x % 4 * 2 + i % 2, owner), i % 2,
            sums[i / 2]);
      }
    }
  }

 private:
  struct Eight {
    float4 low;
    float4 high;

    __device__ static Eight of(uint4 v) { return {unpack_f16(v.x, v.y), unpack_f16(v.z, v.w)}; }
  };

  /// Adds to the even or the odd column of a fragment.
  __device__ static void add(const Eight& top, const Eight& bottom, uint4 halves, bool odd,
                             float4& sums) {
    const Eight column = Eight::of(halves);
    float& upper = odd ? sums.y : sums.x;
    float& lower = odd ? sums.w : sums.z;
    upper = dot(top.high, column.high, dot(top.low, column.low, upper));
    lower = dot(bottom.high, column.high, dot(bottom.low, column.low, lower));
  }
};

template <class MatMuls, Format format, int head_size>
class PrefillAttention {
 public:
  /// For `tokens` rows from `first_row` on, which are consecutive positions of one sequence.
  __device__ PrefillAttention(const PrefillAttentionTask& task, std::byte* shared, int first_row,
                              int tokens, int first_head)
      : task_(task),
        shared_(shared),
        first_row_(first_row),
        queries_(tokens * task.group),
        first_head_(first_head),
        first_key_(first_visible(first_row)),
        last_key_(last_visible(first_row + tokens - 1)) {}

  __device__ __forceinline__ void run() {
    int key = first_key_ / key_run * key_run;
    find(key);
    fetch(0, 0);
    fetch(1, panel_bytes);
    HalfShare queries[8];
    load_queries(queries);
    float4 sums[panels][32 / panels] = {};
    float2 peaks = {-FLT_MAX, -FLT_MAX};
    float2 totals = {};  // of this lane's keys
    const int top_row = row_of(own_query(0));
    const int bottom_row = row_of(own_query(1));
    const int4 visible = {first_visible(top_row), last_visible(top_row), first_visible(bottom_row),
                          last_visible(bottom_row)};

#pragma unroll 1
    for (; key <= last_key_; key += key_run) {
      const bool is_needed = __any_sync(
          all_lanes, first_query() < queries_ && key + key_run > visible.x && key <= visible.w);
      RunScores scores = {};
#pragma unroll
      for (int p = 0; p < panels; ++p) {
        const Panel<format> keys = next_panel(key, p);
        if (!is_needed) continue;
#pragma unroll
        for (int i = 0; i < 8 / panels; ++i)
          MatMuls::score(queries[p * 8 / panels + i], keys, own_half() + 32 * i, scores);
      }
      if constexpr (panels == 2) add_other_half(scores);
      if (is_needed) weigh(scores, key + 8 * (threadIdx.x % 4), visible, peaks, totals, sums);
#pragma unroll
      for (int p = 0; p < panels; ++p) {
        const Panel<format> values = next_panel(key, panels + p);
        if (key < first_key_ || key + key_run - 1 > last_key_)
          values.keep_values(first_key_ - key, last_key_ - key);
        if (is_needed) MatMuls::mix(scores, values, own_half(), sums[p]);
      }
    }
    await_copies<0>();
    store(sums, {lane_sum<4>(totals.x), lane_sum<4>(totals.y)});
  }

 private:
  /// How many panels the keys of a run take, and the values too. So many warps share 16 queries.
  static constexpr int panels = head_size / panel_width;
  using Sums = float4[panels][32 / panels];

  __device__ static unsigned own_half() { return threadIdx.x / 32 % panels * (panel_width / 2); }
  __device__ static int first_query() { return threadIdx.x / 32 / panels * 16; }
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

  /// Makes the run from `key` on the one that is fetched next.
  __device__ void find(int key) {
    const CacheView& cache = task_.cache;
    const int head = first_head_ >> (__ffs(task_.group) - 1);
    run_ = key <= last_key_ ? find_run(cache, table_, head, key) : nullptr;
  }

  /// Starts copying a panel of that run. Its panels of keys come before those of values.
  __device__ __forceinline__ void fetch(int index, int offset) const {
    const Panel<format> panel = {shared_ + offset};
    const int first = index % panels * panel_width;
    if (run_ != nullptr && index < panels) panel.template fetch_keys<head_size>(run_, first);
    if (run_ != nullptr && index >= panels) panel.template fetch_values<head_size>(run_, first);
    end_copy_group();
  }

  /// Waits for a panel of the run from `key` on, and has the one after next take the place of the
  /// one before it.
  __device__ __forceinline__ Panel<format> next_panel(int key, int index) {
    constexpr int last_offset = (panel_stages - 1) * panel_bytes;
    const int ahead = (index + 2) % (2 * panels);
    if (ahead == 0) find(key + key_run);
    await_copies<panel_stages - 2>();
    fetch(ahead, offset_);
    offset_ = offset_ == last_offset ? 0 : offset_ + panel_bytes;
    return {shared_ + offset_};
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

  /// Leaves both warps of a pair with the sum of their scores.
  __device__ __forceinline__ void add_other_half(RunScores& scores) const {
    float4* const meeting = reinterpret_cast<float4*>(shared_ + panel_stages * panel_bytes) +
                            threadIdx.x / 64 * 128 + threadIdx.x % 32;
    const bool is_first = own_half() == 0;
#pragma unroll
    for (int j = 0; is_first && j < 4; ++j) meeting[32 * j] = scores[j];
    __syncthreads();
#pragma unroll
    for (int j = 0; !is_first && j < 4; ++j)
      meeting[32 * j] = scores[j] = scores[j] + meeting[32 * j];
    __syncthreads();
#pragma unroll
    for (int j = 0; is_first && j < 4; ++j) scores[j] = meeting[32 * j];
  }

  /// The online softmax. It turns the scores of eight keys, from `key` on, into weights.
  __device__ __forceinline__ static void weigh(RunScores& scores, int key, int4 visible,
                                               float2& peaks, float2& totals, Sums& sums) {
    float2 highest = peaks;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const auto masked = [&](float score, int odd, int first, int last) {
        return key + 2 * j + odd >= first && key + 2 * j + odd <= last ? score : -INFINITY;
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
      for (auto& of_panel : sums) {
#pragma unroll
        for (float4& four : of_panel) four = four * float4{top, top, bottom, bottom};
      }
    }
#pragma unroll
    for (float4& four : scores) {
      four = each(four - float4{peaks.x, peaks.x, peaks.y, peaks.y},
                  [](float x) { return __expf(x); });
      totals = {totals.x + (four.x + four.y), totals.y + (four.z + four.w)};
    }
  }

  /// Turns the fragments into rows in shared memory, 64 elements at a time, and stores them.
  __device__ __forceinline__ void store(const Sums& sums, float2 totals) const {
    constexpr int stride = 64 + 8;  // padded for the banks
    float* const rows = reinterpret_cast<float*>(shared_) + warp() * 16 * stride;
    float* const own = rows + fragment_row() * stride + 2 * quad_lane();
    const float top = __fdividef(1, totals.x);
    const float bottom = __fdividef(1, totals.y);
#pragma unroll
    for (int slab = 0; slab < 4; ++slab) {
      const int panel = slab * panels / 4;
      const int first = slab % (4 / panels) * 64;
#pragma unroll
      for (int n = 0; n < 8; ++n) {
        const float4 four = sums[panel][first / 8 + n];
        *reinterpret_cast<float2*>(own + 8 * n) = {four.x * top, four.y * top};
        *reinterpret_cast<float2*>(own + 8 * stride + 8 * n) = {four.z * bottom, four.w * bottom};
      }
      __syncwarp();
#pragma unroll 1
      for (int pair = 0; pair < 16 && first_query() + pair < queries_; pair += 2) {
        const int row = pair + lane() / 16;
        const int query = min(first_query() + row, queries_ - 1);
        const int column =
            head_of(query) * head_size + panel * panel_width + own_half() + first + lane() % 16 * 4;
        emit(task_.output, row_of(query),
             first_query() + row < queries_ ? column : task_.output.width,
             *reinterpret_cast<float4*>(rows + row * stride + lane() % 16 * 4));
      }
      __syncwarp();
    }
  }

  const PrefillAttentionTask& task_;
  std::byte* const shared_;
  const int first_row_;
  const int queries_;
  const int first_head_;
  const int first_key_;
  const int last_key_;
  const int table_ = task_.cache.batch[first_row_].table[task_.cache.pool];
  const std::byte* run_ = nullptr;                 ///< that is being fetched; null past the last
  int offset_ = (panel_stages - 1) * panel_bytes;  ///< of the current panel in shared memory
};

template <Format format, int head_size, class Block>
__device__ __forceinline__ void run_prefill_attention(const PrefillAttentionTask& task,
                                                      Block& block) {
  using MatMuls = std::conditional_t<Block::tensor_cores, MmaAttention, ScalarAttention>;
  const int groups = task.heads / task.group;
  const int tile = block.index / groups;
  const bool is_lone = tile < task.lone_rows;
  // Later rows see more keys, so they start first.
  int row = is_lone ? tile : task.lone_rows + (task.blocks / groups - 1 - tile) * task.tokens;
  const int end = is_lone ? row + 1 : min(row + task.tokens, task.rows);
  block.wait();
  while (row < end) {
    const int tokens = run_length(task.cache, row, end);
    PrefillAttention<MatMuls, format, head_size>(task, block.shared, row, tokens,
                                                 block.index % groups * task.group)
        .run();
    row += tokens;
    __syncthreads();
  }
}

}  // namespace carat::cuda
