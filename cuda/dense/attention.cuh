// Attention with a running softmax: scores exist only in registers.
#pragma once

#include "cuda/dense/fragments.cuh"

namespace carat::cuda::dense {

enum Part { query_part, key_part, value_part };

__device__ inline Half* prepared_head(const AttendTask& task, int part, int head) {
  const int heads = task.queries.width / task.head_size;
  return task.prepared + (part * heads + head) * task.queries.rows * padded_head(task.head_size);
}

inline constexpr int prepare_warps = 8;

/// Normalises, turns and rounds. A warp has a row of one part, and four heads of it at a time; each
/// of eight lanes has the same pairs in every head, so it works out their turns once.
template <int size>
__global__ void prepare_heads_kernel(const AttendTask task) {
  constexpr int pairs = size / 2;
  constexpr int quarter = size / 4;
  constexpr int lane_pairs = (pairs + 7) / 8;
  const int row = blockIdx.x * prepare_warps + warp();
  if (row >= task.queries.rows) return;
  const int part = blockIdx.y;
  const float* const input = part == query_part ? task.queries.data
                             : part == key_part ? task.keys
                                                : task.values;
  const float* const weights = part == query_part ? task.query_weights : task.key_weights;

  struct Pair {
    int low;  ///< the element, or -1; its partner is a quarter of the head on
    float2 weights = {1, 1};
    float sine = 0;
    float cosine = 1;
  } own[lane_pairs];
#pragma unroll
  for (int i = 0; i < lane_pairs; ++i) {
    const int pair = 8 * i + lane() % 8;
    own[i].low = pair < pairs ? pair + pair / quarter * quarter : -1;
    if (part == value_part || own[i].low < 0) continue;
    own[i].weights = {weights[own[i].low], weights[own[i].low + quarter]};
    const int position = pair < quarter ? row % task.queries.columns : row / task.queries.columns;
    const float frequency = powf(task.rope_base, -static_cast<float>(pair % quarter) / quarter);
    sincosf(position * frequency, &own[i].sine, &own[i].cosine);
  }

  const int heads = task.queries.width / size;
  for (int first = 0; first < heads; first += 4) {
    // Spare lanes repeat the last head, since all must take part in the sum.
    const int head = min(first + lane() / 8, heads - 1);
    const float* const from = input + row * task.queries.width + head * size;
    float2 x[lane_pairs];
    float squares = 0;
#pragma unroll
    for (int i = 0; i < lane_pairs; ++i) {
      x[i] = own[i].low < 0 ? float2{} : float2{from[own[i].low], from[own[i].low + quarter]};
      squares = fmaf(x[i].x, x[i].x, fmaf(x[i].y, x[i].y, squares));
    }
    const float factor = inverse_rms(lane_sum<8>(squares), size, task.epsilon);
    auto* const to =
        reinterpret_cast<__half*>(prepared_head(task, part, head)) + row * padded_head(size);
#pragma unroll
    for (int i = 0; i < lane_pairs; ++i) {
      if (own[i].low < 0) continue;
      const float a = x[i].x * factor * own[i].weights.x;
      const float b = x[i].y * factor * own[i].weights.y;
      to[own[i].low] = __float2half_rn(a * own[i].cosine - b * own[i].sine);
      to[own[i].low + quarter] = __float2half_rn(b * own[i].cosine + a * own[i].sine);
    }
    if (size + lane() % 8 < padded_head(size)) to[size + lane() % 8] = __float2half_rn(0);
  }
}

/// A warp has two fragments of queries, which halves its reads of keys and values.
inline constexpr int warp_strips = 2;
inline constexpr int attention_threads = 128;
inline constexpr int block_queries = attention_threads / 32 * warp_strips * 16;
inline constexpr int step_keys = 64;

/// The state of 16 queries. Arrays of two are for a lane's upper and lower row.
template <int padded>
struct QueryStrip {
  Fragment queries[padded / 16];
  float4 scores[step_keys / 8];
  float4 sums[padded / 8] = {};
  float peaks[2] = {-INFINITY, -INFINITY};
  float totals[2] = {};  ///< of this lane's columns

  /// Turns the scores of the first `keys` into weights, and the others' into zeros.
  __device__ __forceinline__ void weigh(int keys) {
    if (keys < step_keys) {
#pragma unroll
      for (int j = 0; j < step_keys / 8; ++j) {
        if (8 * j + 2 * quad_lane() >= keys) scores[j].x = scores[j].z = -INFINITY;
        if (8 * j + 2 * quad_lane() + 1 >= keys) scores[j].y = scores[j].w = -INFINITY;
      }
    }
    constexpr float log2_e = 1.44269504F;
    float shifts[2];
    float decays[2];
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      float peak = peaks[side];
#pragma unroll
      for (const float4& four : scores)
        peak = fmaxf(peak, fmaxf(side_of(four, side).x, side_of(four, side).y));
      peak = lane_max<4>(peak);
      decays[side] = power_of_two((peaks[side] - peak) * log2_e);
      totals[side] *= decays[side];
      peaks[side] = peak;
      shifts[side] = -peak * log2_e;
    }
#pragma unroll
    for (float4& four : sums) four = four * float4{decays[0], decays[0], decays[1], decays[1]};
    const auto weight = [&](float score, int side) {
      return power_of_two(fmaf(score, log2_e, shifts[side]));
    };
#pragma unroll
    for (float4& four : scores) {
      four = {weight(four.x, 0), weight(four.y, 0), weight(four.z, 1), weight(four.w, 1)};
      totals[0] += four.x + four.y;
      totals[1] += four.z + four.w;
    }
  }

  /// Sums leave the tensor cores in the very lanes where the next product wants them.
  __device__ __forceinline__ Fragment weights(int index) const {
    const float4 left = scores[2 * index];
    const float4 right = scores[2 * index + 1];
    return {{pack(left.x, left.y), pack(right.x, right.y)},
            {pack(left.z, left.w), pack(right.z, right.w)}};
  }

  template <int size>
  __device__ __forceinline__ void write(const Squares& output, int first_row, int head) const {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const float factor = 1 / lane_sum<4>(totals[side]);
      const int row = first_row + 8 * side + fragment_row();
      if (row >= output.rows) continue;
      auto* const to = reinterpret_cast<float2*>(output.data + row * output.width + head * size);
#pragma unroll
      for (int j = 0; j < size / 8; ++j) to[4 * j + quad_lane()] = side_of(sums[j] * factor, side);
    }
  }

  /// One instruction, where exp2f takes four to get subnormals right.
  __device__ static float power_of_two(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
  }

  __device__ static std::uint32_t pack(float low, float high) {
    const __half2 pair = __floats2half2_rn(low, high);
    return *reinterpret_cast<const std::uint32_t*>(&pair);
  }
};

template <int size>
__global__ __launch_bounds__(attention_threads, 2) void attention_kernel(const AttendTask task) {
  constexpr int padded = padded_head(size);
  struct Stage {
    SharedTile<step_keys, padded> keys;
    SharedTile<step_keys, padded> values;
  };
  // The queries pass through the stage that is filled second.
  __shared__ Stage stages[2];
  auto& queries = reinterpret_cast<SharedTile<block_queries, padded>&>(stages[1]);
  static_assert(sizeof(queries) == sizeof(Stage));

  const int rows = task.queries.rows;
  const int head = blockIdx.y;
  const int first_query = blockIdx.x * block_queries;
  const auto copy = [&](auto& tile, Part part, int first) {
    start_copy<attention_threads>(tile, prepared_head(task, part, head), padded, first, rows);
  };
  const auto fetch = [&](int first_key) {
    Stage& stage = stages[first_key / step_keys % 2];
    copy(stage.keys, key_part, first_key);
    copy(stage.values, value_part, first_key);
    end_copy_group();
  };
  const auto strip_row = [](int strip) { return 16 * (warp() * warp_strips + strip); };

  copy(queries, query_part, first_query);
  fetch(0);
  await_copies<0>();
  QueryStrip<padded> strips[warp_strips];
#pragma unroll
  for (int s = 0; s < warp_strips; ++s) {
#pragma unroll
    for (int k = 0; k < padded / 16; ++k)
      strips[s].queries[k] = load_fragment(queries, strip_row(s), 16 * k);
  }

  for (int first_key = 0; first_key < rows; first_key += step_keys) {
    await_copies<0>();
    if (first_key + step_keys < rows) fetch(first_key + step_keys);
    const Stage& stage = stages[first_key / step_keys % 2];
#pragma unroll
    for (int j = 0; j < step_keys / 16; ++j) {
#pragma unroll
      for (auto& strip : strips) strip.scores[2 * j] = strip.scores[2 * j + 1] = {};
#pragma unroll
      for (int k = 0; k < padded / 16; ++k) {
        const Fragment keys = load_fragment(stage.keys, 16 * j, 16 * k);
#pragma unroll
        for (auto& strip : strips)
          multiply(strip.queries[k], keys, strip.scores[2 * j], strip.scores[2 * j + 1]);
      }
    }
#pragma unroll
    for (auto& strip : strips) strip.weigh(rows - first_key);
#pragma unroll
    for (int k = 0; k < step_keys / 16; ++k) {
#pragma unroll
      for (int j = 0; j < padded / 16; ++j) {
        const Fragment values = load_fragment<true>(stage.values, 16 * k, 16 * j);
#pragma unroll
        for (auto& strip : strips)
          multiply(strip.weights(k), values, strip.sums[2 * j], strip.sums[2 * j + 1]);
      }
    }
  }
#pragma unroll
  for (int s = 0; s < warp_strips; ++s)
    strips[s].template write<size>(task.queries, first_query + strip_row(s), head);
}

}  // namespace carat::cuda::dense
