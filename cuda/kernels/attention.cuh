// Paged attention for prefill and decode, with an online softmax. A block holds 8 to 64 queries of
// one KV head in shared memory and streams keys past them, 256 a pass, in three phases:
//
//   score   a warp takes 16 keys and all queries
//   weigh   a warp takes whole queries: the running softmax
//   mix     a warp takes a sixteenth of the value columns and all queries
//
// Dividing the value columns among warps is what lets heads of 512 fit in registers.
#pragma once

#include <cfloat>

#include "cuda/kernels/cache.cuh"
#include "cuda/kernels/epilogue.cuh"
#include "cuda/kernels/half_sums.cuh"

namespace carat::cuda {

template <class Sums, int head_size, int query_tiles>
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
    const DeviceRow& maximum = cache.batch[first_row_];
    const int last_visible = cache.batch[row_of(queries_ - 1)].last_visible[cache.pool];
    const KeySplits splits =
        key_splits(maximum.position, last_visible, cache.window, task_.partials.max_splits);
    if (split_ >= splits.count) return block.wait();
    const int start = splits.start + split_ * splits.size;
    first_key_ = max(start, splits.first);
    last_key_ = min(start + splits.size - 1, last_visible);

    // Lane i knows where run i % 8 of a pass is, a pass before it is needed.
    const int table = maximum.table[cache.pool];
    const int cache_head = first_head_ * cache.heads / task_.heads;
    const auto find_runs = [&](int pass) {
      return find_run(cache, table, cache_head, min(pass + lane() % 8 * key_run, last_key_));
    };
    const __half* runs = find_runs(start);
    if (query_tiles == 1 && task_.prefetches) prefetch_pass(runs, start);

    begin(block, table, cache_head);
    for (int pass = start; pass <= last_key_; pass += pass_keys) {
      const __half* next_runs = find_runs(pass + pass_keys);
      __syncthreads();
      score(runs, pass);
      Values values = load_values(runs, pass, 0);
      __syncthreads();
      weigh(pass);
      __syncthreads();
      mix(runs, pass, values);
      runs = next_runs;
    }
    __syncthreads();
    epilogue();
  }

 private:
  using Element = typename Sums::Element;
  static constexpr int capacity = 8 * query_tiles;
  static constexpr int warp_queries = divide_up(capacity, block_warps);
  static constexpr int warp_strips = head_size / block_warps / 16;
  static constexpr int query_bytes = query_row_bytes(head_size, sizeof(Element));
  static constexpr int result_floats = head_size + 4;  // padded for the banks
  static_assert(4 * result_floats <= query_bytes + score_row_bytes);

  /// A warp's columns of as many runs of values as its sums leave registers for.
  static constexpr int value_runs = (sizeof(Sums) * query_tiles > 32 ? 4 : 8) / warp_strips;
  struct Values {
    HalfShare shares[value_runs][warp_strips];
  };

  __device__ int row_of(int query) const { return first_row_ + (query >> group_shift_); }
  __device__ int head_of(int query) const {
    return first_head_ + (query & ((1 << group_shift_) - 1));
  }
  __device__ static int own_query(int i) { return warp() + i * block_warps; }

  __device__ std::byte* query_row(int query) const { return shared_ + query * query_bytes; }
  /// Holds a query's scores, then in their place its weights.
  __device__ std::byte* score_row(int query) const {
    return query_row(capacity) + query * score_row_bytes;
  }
  /// Between passes the factor by which earlier sums shrink; at the end the softmax's statistics.
  __device__ float* notes() const { return reinterpret_cast<float*>(score_row(capacity)); }
  /// Scores are stored with their key's index XORed by this, which spreads a quad over the banks.
  __device__ static int swizzle(int query) { return query / 2 % 4 * 8; }

  __device__ static const __half* run_address(const __half* runs, int index) {
    return reinterpret_cast<const __half*>(
        __shfl_sync(all_lanes, reinterpret_cast<std::uintptr_t>(runs), index));
  }

  __device__ void prefetch_pass(const __half* runs, int pass) const {
    const int index = warp() - 8;
    if (index < 0 || pass + index * key_run > last_key_) return;
    prefetch_by_warp(run_address(runs, index), 4 * key_run * head_size);
  }

  /// Waits for the previous task, then loads the queries while spare warps store fresh keys.
  template <class Block>
  __device__ void begin(Block& block, int table, int cache_head) {
    const CacheView& cache = task_.cache;
    __half* fresh_run = nullptr;
    int fresh_position = 0;
    const int fresh_row = warp() - 8;
    if (query_tiles == 1 && task_.fresh.norm && fresh_row >= 0 && fresh_row < task_.rows) {
      fresh_position = cache.batch[fresh_row].position;
      if (cache.batch[fresh_row].sequence == cache.batch[first_row_].sequence &&
          fresh_position >= first_key_ && fresh_position <= last_key_) {
        fresh_run = find_run(cache, table, cache_head, fresh_position);
        prefetch_by_warp(task_.fresh.norm, 4 * head_size);
      }
    }
    if (warp() == 0) prefetch_by_warp(task_.query_norm, 4 * head_size);
#pragma unroll
    for (int i = 0; i < warp_queries; ++i) {
      const DeviceRow& row = cache.batch[row_of(min(own_query(i), queries_ - 1))];
      const int first = cache.window > 0 ? row.position - cache.window + 1 : 0;
      softmax_[i] = {max(first, first_key_), min(row.last_visible[cache.pool], last_key_), -FLT_MAX,
                     0};
    }
    block.wait();

    if (query_tiles == 1 && fresh_run != nullptr) {
      store_head<head_size>(cache, task_.fresh, fresh_row, cache_head, fresh_position, fresh_run);
    }
#pragma unroll
    for (int i = 0; i < warp_queries; ++i) {
      if (own_query(i) >= capacity) break;
      const int query = min(own_query(i), queries_ - 1);  // spare places repeat the last one
      WarpHead<head_size> head(at(task_.queries, row_of(query), head_of(query) * head_size));
      head.norm_and_rope(task_.query_norm, at(cache.cos_sin, row_of(query), 0), cache.epsilon);
      head.store(reinterpret_cast<Element*>(query_row(own_query(i))));
    }
  }

  __device__ void score(const __half* runs, int pass) const {
    if (pass + 16 * warp() > last_key_) return;
    const __half* keys =
        run_address(runs, warp() / 2) + warp() % 2 * 16 * head_size + HalfShare::offset(head_size);
    Sums sums[query_tiles];
#pragma unroll
    for (Sums& tile : sums) tile.begin({});
    // Loads in flight, in the registers that the sums leave.
    constexpr int depth = query_tiles * head_size > 2048 ? 2 : sizeof(sums) > 32 ? 4 : 8;
#pragma unroll 1
    for (int first = 0; first < head_size; first += 32 * depth) {
      HalfShare shares[depth];
#pragma unroll
      for (int i = 0; i < depth; ++i) shares[i] = HalfShare::load(keys + first + 32 * i, head_size);
#pragma unroll
      for (int i = 0; i < depth; ++i) {
#pragma unroll
        for (int n = 0; n < query_tiles; ++n) {
          sums[n].add(shares[i], query_row(8 * n), query_bytes, first + 32 * i, lane_);
        }
      }
    }
#pragma unroll
    for (int n = 0; n < query_tiles; ++n) {
      const float4 scores = sums[n].fragment();
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int query = 8 * n + 2 * quad_lane() + i % 2;
        const int key = 16 * warp() + fragment_row() + i / 2 * 8;
        reinterpret_cast<float*>(score_row(query))[key ^ swizzle(query)] = component(scores, i);
      }
    }
  }

  __device__ void weigh(int pass) {
#pragma unroll
    for (int i = 0; i < warp_queries; ++i) {
      const int query = own_query(i);
      if (query >= capacity) break;
      Softmax& softmax = softmax_[i];
      float4 scores[2];
      float largest = softmax.largest;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int index = 128 * half + 4 * lane();
        const float4 raw =
            *reinterpret_cast<float4*>(score_row(query) + 4 * (index ^ swizzle(query)));
        const auto masked = [&](int offset) {
          const int key = pass + index + offset;
          const float score =
              key >= softmax.first && key <= softmax.last ? component(raw, offset) : -INFINITY;
          largest = fmaxf(largest, score);
          return score;
        };
        scores[half] = {masked(0), masked(1), masked(2), masked(3)};
      }
      largest = lane_max(largest);
      __syncwarp();
      const float shrink = __expf(softmax.largest - largest);
      softmax.largest = largest;
      softmax.lane_total *= shrink;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float4 weights = each(scores[half], [&](float x) { return __expf(x - largest); });
        softmax.lane_total += (weights.x + weights.y) + (weights.z + weights.w);
        store4(reinterpret_cast<Element*>(score_row(query)) + 128 * half + 4 * lane(), weights);
      }
      if (lane() == 0) notes()[query] = shrink;
    }
  }

  __device__ int run_count(int pass) const {
    return min(last_key_ - pass, pass_keys - 1) / key_run + 1;
  }

  __device__ Values load_values(const __half* runs, int pass, int first_run) const {
    const int offset = key_run * (head_size + first_column(0)) + HalfShare::offset(key_run);
    Values values{};
#pragma unroll
    for (int i = 0; i < value_runs; ++i) {
      if (first_run + i >= run_count(pass)) break;
      const __half* own = run_address(runs, first_run + i) + offset;
#pragma unroll
      for (int s = 0; s < warp_strips; ++s)
        values.shares[i][s] = HalfShare::load(own + 16 * s * key_run, key_run);
    }
    return values;
  }

  __device__ void mix(const __half* runs, int pass, Values& values) {
    Sums sums[warp_strips][query_tiles];
#pragma unroll
    for (int n = 0; n < query_tiles; ++n) {
      const float2 shrink = *reinterpret_cast<float2*>(notes() + 8 * n + 2 * quad_lane());
#pragma unroll
      for (int s = 0; s < warp_strips; ++s) {
        sums[s][n].begin(results_[s][n] * float4{shrink.x, shrink.y, shrink.x, shrink.y});
      }
    }
#pragma unroll 1
    for (int first = 0; first < run_count(pass); first += value_runs) {
      if (first > 0) values = load_values(runs, pass, first);
      auto& shares = values.shares;
#pragma unroll
      for (int i = 0; i < value_runs; ++i) {
        if (first + i >= run_count(pass)) break;
        const int key = pass + (first + i) * key_run;
        if (key < first_key_ || key + key_run - 1 > last_key_) {
#pragma unroll
          for (HalfShare& share : shares[i]) share.keep(first_key_ - key, last_key_ - key);
        }
#pragma unroll
        for (int n = 0; n < query_tiles; ++n) {
#pragma unroll
          for (int s = 0; s < warp_strips; ++s) {
            sums[s][n].add(shares[i][s], score_row(8 * n), score_row_bytes, key - pass, lane_);
          }
        }
      }
    }
#pragma unroll
    for (int n = 0; n < query_tiles; ++n) {
#pragma unroll
      for (int s = 0; s < warp_strips; ++s) results_[s][n] = sums[s][n].fragment();
    }
  }

  __device__ static int first_column(int strip) { return (warp() * warp_strips + strip) * 16; }

  /// Turns the fragments into rows, in the memory of the queries and scores, and stores them.
  __device__ void epilogue() const {
    auto* const results = reinterpret_cast<float*>(shared_);
    auto* const statistics = reinterpret_cast<float2*>(notes());
#pragma unroll
    for (int s = 0; s < warp_strips; ++s) {
#pragma unroll
      for (int i = 0; i < 4 * query_tiles; ++i) {
        const int query = i / 4 * 8 + 2 * quad_lane() + i % 2;
        const int column = first_column(s) + fragment_row() + i % 4 / 2 * 8;
        results[query * result_floats + column] = component(results_[s][i / 4], i % 4);
      }
    }
#pragma unroll
    for (int i = 0; i < warp_queries; ++i) {
      const float total = lane_sum(softmax_[i].lane_total);
      if (lane() == 0 && own_query(i) < capacity)
        statistics[own_query(i)] = {softmax_[i].largest, total};
    }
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
  Softmax softmax_[warp_queries];
  float4 results_[warp_strips][query_tiles] = {};
};

template <int head_size, int query_tiles, class Block>
__device__ void attend(const AttentionTask& task, Block& block) {
  using Sums = std::conditional_t<Block::tensor_cores, MmaHalfSums, ScalarHalfSums>;
  const int splits = task.partials.splits;
  const int groups = task.heads / task.group;
  // Later rows see more keys, so they start first.
  const int index = task.blocks - 1 - block.index;
  const int first_head = index / splits % groups * task.group;
  int row = index / splits / groups * task.tokens;
  const int end = min(row + task.tokens, task.rows);

  const DeviceRow* batch = task.cache.batch;
  const auto continues = [&](int i) {
    return batch[i].sequence == batch[i - 1].sequence &&
           batch[i].position == batch[i - 1].position + 1 &&
           batch[i].last_visible[task.cache.pool] >= batch[i - 1].last_visible[task.cache.pool];
  };
  while (true) {
    int tokens = 1;
    if (row + 1 < end) {
      const int next = row + 1 + lane();
      tokens = __ffs(__ballot_sync(all_lanes, next >= end || !continues(next)));
    }
    Attention<Sums, head_size, query_tiles>(task, block.shared, row, tokens, first_head,
                                            index % splits)
        .run(block);
    if ((row += tokens) == end) return;
    __syncthreads();
  }
}

template <int query_tiles = 1, class Block>
__device__ void run(const AttentionTask& task, Block& block) {
  if (task.cache.head_size == 256) return attend<256, query_tiles>(task, block);
  attend<512, query_tiles>(task, block);
}

}  // namespace carat::cuda
