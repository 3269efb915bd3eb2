// Prefill attention by mma.sync, or without tensor cores. The block's warps share the keys and
// values, which pass through shared memory in panels of 32 tokens by 256 elements.
#pragma once

#include "cuda/kernels/query_tile.cuh"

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

/// The two matmuls of attention on tensor cores. `queries` holds 32 elements from `first` on, and
/// `sums` eight elements for each of its fragments. Lane 4g + t has the scores of the keys 8t to
/// 8t + 7.
struct MmaAttention {
  template <Format format>
  __device__ static void score(const HalfShare& queries, Panel<format> panel, unsigned first,
                               RunScores& scores) {
    const unsigned row = threadIdx.x % 32 / 4;
#pragma unroll
    for (int j = 0; j < 4; ++j)
      queries.multiply(panel.keys(row / 2, row % 2 + 2 * j, first, threadIdx.x % 4), scores[j]);
  }

  template <int count, Format format>
  __device__ static void mix(const RunScores& w, Panel<format> panel, unsigned first,
                             float4* sums) {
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

  template <int count, Format format>
  __device__ static void mix(const RunScores& w, Panel<format> panel, unsigned first,
                             float4* sums) {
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
class PrefillAttention : QueryTile<head_size> {
  using Tile = QueryTile<head_size>;

 public:
  using Tile::Tile;

  __device__ __forceinline__ void run(std::byte* shared) {
    shared_ = shared;
    int key = this->first_key_ / key_run * key_run;
    run_ = this->find(key);
    fetch(0, 0);
    fetch(1, panel_bytes);
    HalfShare queries[8];
    this->load_queries(queries);
    typename Tile::Sums sums = {};
    typename Tile::Softmax softmax = this->begin_softmax();

#pragma unroll 1
    for (; key <= this->last_key_; key += key_run) {
      const bool is_needed =
          __any_sync(all_lanes, Tile::first_query() < this->queries_ &&
                                    key + key_run > softmax.visible.x && key <= softmax.visible.w);
      RunScores scores = {};
#pragma unroll
      for (int p = 0; p < panels; ++p) {
        const Panel<format> keys = next_panel(key, p);
        if (!is_needed) continue;
#pragma unroll
        for (int i = 0; i < 8 / panels; ++i)
          MatMuls::score(queries[p * 8 / panels + i], keys, Tile::own_half() + 32 * i, scores);
      }
      if constexpr (panels == 2) add_other_half(scores);
      if (is_needed) Tile::template weigh<2>(scores, key + 8 * (threadIdx.x % 4), softmax, sums);
#pragma unroll
      for (int p = 0; p < panels; ++p) {
        const Panel<format> values = next_panel(key, panels + p);
        if (this->is_partly_hidden(key))
          values.keep_values(this->first_key_ - key, this->last_key_ - key);
        if (is_needed)
          MatMuls::template mix<32 / panels>(scores, values, Tile::own_half(), sums + 16 * p);
      }
    }
    await_copies<0>();
    this->store(sums, softmax, shared);
  }

 private:
  /// The keys of a run take this many panels, and so do its values.
  static constexpr int panels = Tile::panels;

  /// Starts copying a panel of `run_`. Its panels of keys come before those of values.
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
    if (ahead == 0) run_ = this->find(key + key_run);
    await_copies<panel_stages - 2>();
    fetch(ahead, offset_);
    offset_ = offset_ == last_offset ? 0 : offset_ + panel_bytes;
    return {shared_ + offset_};
  }

  /// Leaves both warps of a pair with the sum of their scores.
  __device__ __forceinline__ void add_other_half(RunScores& scores) const {
    float4* const meeting = reinterpret_cast<float4*>(shared_ + panel_stages * panel_bytes) +
                            threadIdx.x / 32 % 4 * 128 + threadIdx.x % 32;
    const bool is_first = Tile::own_half() == 0;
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

  std::byte* shared_ = nullptr;
  const std::byte* run_ = nullptr;                 ///< that is being fetched; null past the last
  int offset_ = (panel_stages - 1) * panel_bytes;  ///< of the current panel in shared memory
};

template <Format format, int head_size, class Block>
__device__ __forceinline__ void run_prefill_attention(const PrefillAttentionTask& task,
                                                      Block& block) {
  using MatMuls = std::conditional_t<Block::tensor_cores, MmaAttention, ScalarAttention>;
  run_query_tiles<PrefillAttention<MatMuls, format, head_size>>(task, block);
}

}  // namespace carat::cuda
