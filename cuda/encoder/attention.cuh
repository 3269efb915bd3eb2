// The encoder's attention, in the manner of FlashAttention: with an online softmax, scores exist
// only in registers.
#pragma once

#include "cuda/encoder/fragments.cuh"
#include "cuda/encoder/heads.cuh"

namespace carat::cuda::encoder {

/// A warp has two fragments of queries, which halves its reads of keys and values.
inline constexpr int warp_strips = 2;
inline constexpr int attention_threads = 32 * block_queries / (16 * warp_strips);
inline constexpr int step_keys = 64;

template <int rows, int size>
struct alignas(128) HeadTile {
  Half halves[rows * head_stride(size)];

  __device__ const Half* at(int row, int column) const {
    return halves + row * head_stride(size) + column;
  }

  /// Has the block start copying.
  __device__ void fetch(const Half* from) {
#pragma unroll
    for (int offset = 0; offset < rows * head_stride(size); offset += 8 * attention_threads) {
      const int index = offset + 8 * threadIdx.x;
      if (index < rows * head_stride(size)) start_copy(halves + index, from + index);
    }
  }
};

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

  /// Sums leave the tensor cores in the very lanes where the next matmul wants them.
  __device__ __forceinline__ Fragment weights(int index) const {
    const float4 left = scores[2 * index];
    const float4 right = scores[2 * index + 1];
    return {{pack_f16(left.x, left.y), pack_f16(right.x, right.y)},
            {pack_f16(left.z, left.w), pack_f16(right.z, right.w)}};
  }

  template <int size>
  __device__ __forceinline__ void write(const PatchRows& output, int first_row, int head) const {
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
};

template <int size, bool tensor_cores>
__global__ __launch_bounds__(attention_threads, 2) void attention_kernel(const AttentionTask task) {
  constexpr int padded = padded_head(size);
  struct Stage {
    HeadTile<step_keys, size> keys;
    HeadTile<step_keys, size> values;
  };
  // The queries pass through the stage that is filled second.
  __shared__ Stage stages[2];
  auto& queries = reinterpret_cast<HeadTile<block_queries, size>&>(stages[1]);
  static_assert(sizeof(queries) == sizeof(Stage));

  const int rows = task.queries.rows;
  const int head = blockIdx.y;
  const int first_query = blockIdx.x * block_queries;
  const Half* const all_keys = prepared_row(task, key_part, head, 0);
  const Half* const all_values = prepared_row(task, value_part, head, 0);
  const auto fetch = [&](int first_key) {
    Stage& stage = stages[first_key / step_keys % 2];
    stage.keys.fetch(all_keys + first_key * head_stride(size));
    stage.values.fetch(all_values + first_key * head_stride(size));
    end_copy_group();
  };
  const auto strip_row = [](int strip) { return 16 * (warp() * warp_strips + strip); };

  queries.fetch(prepared_row(task, query_part, head, first_query));
  fetch(0);
  await_copies<0>();
  QueryStrip<padded> strips[warp_strips];
#pragma unroll
  for (int s = 0; s < warp_strips; ++s) {
#pragma unroll
    for (int k = 0; k < padded / 16; ++k)
      strips[s].queries[k] = load_fragment<Role::a>(queries, strip_row(s), 16 * k);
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
        const Fragment keys = load_fragment<Role::b>(stage.keys, 16 * j, 16 * k);
#pragma unroll
        for (auto& strip : strips)
          multiply<tensor_cores>(strip.queries[k], keys, strip.scores[2 * j],
                                 strip.scores[2 * j + 1]);
      }
    }
#pragma unroll
    for (auto& strip : strips) strip.weigh(rows - first_key);
#pragma unroll
    for (int k = 0; k < step_keys / 16; ++k) {
#pragma unroll
      for (int j = 0; j < padded / 16; ++j) {
        const Fragment values = load_fragment<Role::b_transposed>(stage.values, 16 * k, 16 * j);
#pragma unroll
        for (auto& strip : strips)
          multiply<tensor_cores>(strip.weights(k), values, strip.sums[2 * j],
                                 strip.sums[2 * j + 1]);
      }
    }
  }
#pragma unroll
  for (int s = 0; s < warp_strips; ++s)
    strips[s].template write<size>(task.queries, first_query + strip_row(s), head);
}

}  // namespace carat::cuda::encoder
