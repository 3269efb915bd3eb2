// Paged attention for decode and for small batches, with an online softmax and the keys split among
// blocks (flash decoding). A block holds up to eight queries of one KV head in shared memory and
// streams keys past them, 256 a pass, in three phases:
//
//   score   a warp takes 16 keys and all queries
//   weigh   a warp takes one query: the running softmax
//   mix     a warp takes a sixteenth of the value columns and all queries
//
// Keys and values go from global memory straight into fragments.
#pragma once

#include <cfloat>

#include "cuda/kernels/cache.cuh"
#include "cuda/kernels/epilogue.cuh"
#include "cuda/kernels/half_sums.cuh"

namespace carat::cuda {

template <class Sums, Format format, int head_size>
class Attention {
 public:
  /// For `tokens` rows from `first_row` on, which are consecutive positions of one sequence.
  __device__ Attention(const AttentionTask& task, std::byte* shared, int first_row, int tokens,
                       int first_head, int split)
      : task_(task),
        shared_(shared),
        first_row_(first_row),
        queries_(tokens * task.group),
        first_head_(first_head),
        split_(split) {
    group_shift_ = __ffs(task.group) - 1;
  }

  template <class Block>
  __device__ void run(Block& block) {
    const CacheView& cache = task_.cache;
    const DeviceRow& leading = cache.batch[first_row_];
    const int last_visible = cache.batch[row_of(queries_ - 1)].last_visible[cache.pool];
    const KeySplits splits =
        key_splits(leading.position, last_visible, cache.window, task_.partials.max_splits);
    if (split_ >= splits.count) return block.wait();
    const int start = splits.start + split_ * splits.size;
    first_key_ = max(start, splits.first);
    last_key_ = min(start + splits.size - 1, last_visible);

    // Lane i knows where run i % 8 of a pass is, a pass before it is needed.
    const int table = leading.table[cache.pool];
    const int cache_head = first_head_ * cache.heads / task_.heads;
    const auto find_runs = [&](int pass) {
      return find_run(cache, table, cache_head, min(pass + lane() % 8 * key_run, last_key_));
    };
    const std::byte* runs = find_runs(start);
    if (task_.prefetches) prefetch_pass(runs, start);

    begin(block, table, cache_head);
    for (int pass = start; pass <= last_key_; pass += pass_keys) {
      const std::byte* next_runs = find_runs(pass + pass_keys);
      __syncthreads();
      score(runs, pass);
      Values values = load_values(runs, pass, 0);
      __syncthreads();
      if (warp() < capacity) weigh(pass);
      __syncthreads();
      mix(runs, pass, values);
      runs = next_runs;
    }
    __syncthreads();
    epilogue();
  }

 private:
  using Element = typename Sums::Element;
  using Run = KvRun<format, head_size>;
  static constexpr int capacity = 8;
  static constexpr int warp_strips = head_size / block_warps / 16;
  static constexpr int query_bytes = query_row_bytes(head_size, sizeof(Element));
  static constexpr int result_floats = head_size + 4;  // padded for the banks
  static_assert(4 * result_floats <= query_bytes + score_row_bytes);

  /// How many loads a lane has in flight, in the registers that its sums leave.
  static constexpr int depth = sizeof(Sums) > 32 ? 4 : 8;
  static constexpr int value_runs = depth / warp_strips;
  struct Values {
    typename Run::Loaded shares[value_runs][warp_strips];
  };

  __device__ int row_of(int query) const { return first_row_ + (query >> group_shift_); }
  __device__ int head_of(int query) const {
    return first_head_ + (query & ((1 << group_shift_) - 1));
  }

  __device__ std::byte* query_row(int query) const { return shared_ + query * query_bytes; }
  /// Holds a query's scores, then in their place its weights.
  __device__ std::byte* score_row(int query) const {
    return query_row(capacity) + query * score_row_bytes;
  }
  /// Between passes the factor by which earlier sums shrink; at the end the softmax's statistics.
  __device__ float* notes() const { return reinterpret_cast<float*>(score_row(capacity)); }
  /// Scores are stored with their key's index XORed by this, which spreads a quad over the banks.
  __device__ static int swizzle(int query) { return query / 2 % 4 * 8; }

  __device__ static const std::byte* run_address(const std::byte* runs, int index) {
    return reinterpret_cast<const std::byte*>(
        __shfl_sync(all_lanes, reinterpret_cast<std::uintptr_t>(runs), index));
  }

  __device__ void prefetch_pass(const std::byte* runs, int pass) const {
    const int index = warp() - capacity;
    if (index < 0 || pass + index * key_run > last_key_) return;
    prefetch_by_warp(run_address(runs, index), key_run * task_.cache.token_bytes);
  }

  /// Waits for the previous task, then loads the queries while spare warps store fresh keys.
  template <class Block>
  __device__ void begin(Block& block, int table, int cache_head) {
    const CacheView& cache = task_.cache;
    std::byte* fresh_run = nullptr;
    int fresh_position = 0;
    const int fresh_row = warp() - capacity;
    if (task_.fresh.norm && fresh_row >= 0 && fresh_row < task_.rows) {
      fresh_position = cache.batch[fresh_row].position;
      if (cache.batch[fresh_row].sequence == cache.batch[first_row_].sequence &&
          fresh_position >= first_key_ && fresh_position <= last_key_) {
        fresh_run = find_run(cache, table, cache_head, fresh_position);
        prefetch_by_warp(task_.fresh.norm, 4 * head_size);
      }
    }
    if (warp() == 0) prefetch_by_warp(task_.query_norm, 4 * head_size);
    const int query = min(warp(), queries_ - 1);  // spare places repeat the last one
    const DeviceRow& row = cache.batch[row_of(query)];
    const int first = cache.window > 0 ? row.position - cache.window + 1 : 0;
    softmax_ = {max(first, first_key_), min(row.last_visible[cache.pool], last_key_), -FLT_MAX, 0};
    block.wait();

    if (fresh_run != nullptr) {
      store_head<format, head_size>(cache, task_.fresh, fresh_row, cache_head, fresh_position,
                                    fresh_run);
    }
    if (warp() >= capacity) return;
    WarpHead<head_size> head(at(task_.queries, row_of(query), head_of(query) * head_size));
    head.norm_and_rope(task_.query_norm, at(cache.cos_sin, row_of(query), 0), cache.epsilon);
    head.store(reinterpret_cast<Element*>(query_row(warp())));
  }

  __device__ void score(const std::byte* runs, int pass) const {
    if (pass + 16 * warp() > last_key_) return;
    const std::byte* run = run_address(runs, warp() / 2);
    const unsigned token = warp() % 2 * 16 + lane_ / 4;
    Sums sums;
    sums.begin({});
#pragma unroll 1
    for (int first = 0; first < head_size; first += 32 * depth) {
      typename Run::Loaded shares[depth];
#pragma unroll
      for (int i = 0; i < depth; ++i)
        shares[i] = Run::load_keys(run, token, first + 32 * i, lane_ % 4);
#pragma unroll
      for (int i = 0; i < depth; ++i)
        sums.add(shares[i].template halves<true>(), query_row(0), query_bytes, first + 32 * i,
                 lane_);
    }
    const float4 scores = sums.fragment();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int query = 2 * quad_lane() + i % 2;
      const int key = 16 * warp() + fragment_row() + i / 2 * 8;
      reinterpret_cast<float*>(score_row(query))[key ^ swizzle(query)] = component(scores, i);
    }
  }

  __device__ void weigh(int pass) {
    const int query = warp();
    float4 scores[2];
    float largest = softmax_.largest;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int index = 128 * half + 4 * lane();
      const float4 raw =
          *reinterpret_cast<float4*>(score_row(query) + 4 * (index ^ swizzle(query)));
      const auto masked = [&](int offset) {
        const int key = pass + index + offset;
        const float score =
            key >= softmax_.first && key <= softmax_.last ? component(raw, offset) : -INFINITY;
        largest = fmaxf(largest, score);
        return score;
      };
      scores[half] = {masked(0), masked(1), masked(2), masked(3)};
    }
    largest = lane_max(largest);
    __syncwarp();
    const float shrink = __expf(softmax_.largest - largest);
    softmax_.largest = largest;
    softmax_.lane_total *= shrink;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float4 weights = each(scores[half], [&](float x) { return __expf(x - largest); });
      softmax_.lane_total += (weights.x + weights.y) + (weights.z + weights.w);
      store4(reinterpret_cast<Element*>(score_row(query)) + 128 * half + 4 * lane(), weights);
    }
    if (lane() == 0) notes()[query] = shrink;
  }

  __device__ int run_count(int pass) const {
    return min(last_key_ - pass, pass_keys - 1) / key_run + 1;
  }

  __device__ Values load_values(const std::byte* runs, int pass, int first_run) const {
    const unsigned element = first_column(0) + lane_ / 4;
    Values values{};
#pragma unroll
    for (int i = 0; i < value_runs; ++i) {
      if (first_run + i >= run_count(pass)) break;
      const std::byte* run = run_address(runs, first_run + i);
#pragma unroll
      for (int s = 0; s < warp_strips; ++s)
        values.shares[i][s] = Run::load_values(run, lane_ % 4 * 8, element + 16 * s);
    }
    return values;
  }

  __device__ void mix(const std::byte* runs, int pass, Values& values) {
    Sums sums[warp_strips];
    const float2 shrink = *reinterpret_cast<float2*>(notes() + 2 * quad_lane());
#pragma unroll
    for (int s = 0; s < warp_strips; ++s)
      sums[s].begin(results_[s] * float4{shrink.x, shrink.y, shrink.x, shrink.y});
#pragma unroll 1
    for (int first = 0; first < run_count(pass); first += value_runs) {
      if (first > 0) values = load_values(runs, pass, first);
#pragma unroll
      for (int i = 0; i < value_runs; ++i) {
        if (first + i >= run_count(pass)) break;
        const int key = pass + (first + i) * key_run;
        HalfShare shares[warp_strips];
#pragma unroll
        for (int s = 0; s < warp_strips; ++s)
          shares[s] = values.shares[i][s].template halves<false>();
        if (key < first_key_ || key + key_run - 1 > last_key_) {
#pragma unroll
          for (HalfShare& share : shares) share.keep(first_key_ - key, last_key_ - key);
        }
#pragma unroll
        for (int s = 0; s < warp_strips; ++s)
          sums[s].add(shares[s], score_row(0), score_row_bytes, key - pass, lane_);
      }
    }
#pragma unroll
    for (int s = 0; s < warp_strips; ++s) results_[s] = sums[s].fragment();
  }

  __device__ static int first_column(int strip) { return (warp() * warp_strips + strip) * 16; }

  /// Turns the fragments into rows, in the memory of the queries and scores, and stores them.
  __device__ void epilogue() const {
    auto* const results = reinterpret_cast<float*>(shared_);
    auto* const statistics = reinterpret_cast<float2*>(notes());
#pragma unroll
    for (int s = 0; s < warp_strips; ++s) {
      store_fragment(results_[s],
                     results + 2 * quad_lane() * result_floats + first_column(s) + fragment_row(),
                     result_floats);
    }
    const float total = lane_sum(softmax_.lane_total);
    if (lane() == 0 && warp() < capacity) statistics[warp()] = {softmax_.largest, total};
    const Partials partials = task_.partials;
    const Destination output = task_.output;
    __syncthreads();
    for (int i = 4 * thread(); i < queries_ * head_size; i += 4 * block_threads) {
      const int query = i / head_size;
      const int column = i % head_size;
      const float4 sum = *reinterpret_cast<float4*>(results + query * result_floats + column);
      if (partials.splits == 1) {
        emit(output, row_of(query), head_of(query) * head_size + column,
             sum * __fdividef(1, statistics[query].y));
      } else {
        const int slot = (row_of(query) * task_.heads + head_of(query)) * partials.splits + split_;
        store4(partials.values + slot * head_size + column, sum);
        if (column == 0) reinterpret_cast<float2*>(partials.statistics)[slot] = statistics[query];
      }
    }
  }

  struct Softmax {
    int first, last;  ///< the keys that the query sees
    float largest;
    float lane_total;
  };

  const AttentionTask& task_;
  std::byte* const shared_;
  const int first_row_;
  const int queries_;
  const int first_head_;
  const int split_;
  int group_shift_;
  const unsigned lane_ = lane();
  int first_key_ = 0;
  int last_key_ = 0;
  Softmax softmax_;  ///< of the query that has this warp's number
  float4 results_[warp_strips] = {};
};

template <Format format, int head_size, class Block>
__device__ void attend(const AttentionTask& task, Block& block) {
  using Sums = std::conditional_t<Block::tensor_cores, MmaHalfSums, ScalarHalfSums>;
  const int splits = task.partials.splits;
  const int groups = task.heads / task.group;
  // Later rows see more keys, so they start first.
  const int index = task.blocks - 1 - block.index;
  const int first_head = index / splits % groups * task.group;
  int row = index / splits / groups * task.tokens;
  const int end = min(row + task.tokens, task.rows);
  while (true) {
    const int tokens = row + 1 < end ? run_length(task.cache, row, end) : 1;
    Attention<Sums, format, head_size>(task, block.shared, row, tokens, first_head, index % splits)
        .run(block);
    if ((row += tokens) == end) return;
    __syncthreads();
  }
}

/// The persistent kernel has only the f16 form.
template <Format format = Format::f16, class Block>
__device__ void run(const AttentionTask& task, Block& block) {
  if (task.cache.head_size == 256) return attend<format, 256>(task, block);
  attend<format, 512>(task, block);
}

}  // namespace carat::cuda
