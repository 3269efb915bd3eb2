// Gets queries, keys and values ready for attention.cuh.
#pragma once

#include <numbers>

#include "cuda/encoder/launch.h"
#include "cuda/kernels/primitives.cuh"

namespace carat::cuda::encoder {

enum Part { query_part, key_part, value_part };

__device__ inline Half* prepared_row(const AttentionTask& task, int part, int head, int row) {
  const int heads = task.queries.width / task.head_size;
  const int rows = round_up(task.queries.rows, block_queries);
  return task.prepared + ((part * heads + head) * rows + row) * head_stride(task.head_size);
}

inline constexpr int prepare_warps = 8;

/// Applies RMSNorm and RoPE, and rounds to f16. A warp has one row of the queries, keys or values,
/// and takes four heads of it at a time. Each of eight lanes has the same pairs in every head, so
/// it computes their angles once. A pair is stored side by side: since queries and keys are
/// shuffled alike, no score changes.
template <int size>
__global__ void prepare_heads_kernel(const AttentionTask task) {
  constexpr int quarter = size / 4;
  constexpr int lane_pairs = padded_head(size) / 16;
  const int output_row = blockIdx.x * prepare_warps + warp();
  const int row = min(output_row, task.queries.rows - 1);
  const int part = blockIdx.y;
  const float* const input = part == query_part ? task.queries.data
                             : part == key_part ? task.keys
                                                : task.values;
  const float* const weights = part == query_part ? task.query_weights : task.key_weights;
  const int gap = part == value_part ? 1 : quarter;

  struct Pair {
    int low;  ///< the element, or -1 for padding; its partner is `gap` on
    float2 weights = {1, 1};
    float sine = 0;
    float cosine = 1;
  } own[lane_pairs];
#pragma unroll
  for (int i = 0; i < lane_pairs; ++i) {
    const int pair = 8 * i + lane() % 8;
    own[i].low = pair < size / 2 ? 2 * pair : -1;
    if (part == value_part || own[i].low < 0) continue;
    own[i].low = pair + pair / quarter * quarter;
    own[i].weights = {weights[own[i].low], weights[own[i].low + gap]};
    const int position = pair < quarter ? row % task.queries.columns : row / task.queries.columns;
    const float frequency = exp2f(log2f(task.rope_base) * (pair % quarter) * (-1.0F / quarter));
    sincospif(position * frequency * std::numbers::inv_pi_v<float>, &own[i].sine, &own[i].cosine);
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
      x[i] = own[i].low < 0 ? float2{} : float2{from[own[i].low], from[own[i].low + gap]};
      squares = fmaf(x[i].x, x[i].x, fmaf(x[i].y, x[i].y, squares));
    }
    const float factor = inverse_rms(lane_sum<8>(squares), size, task.epsilon);
    auto* const to = reinterpret_cast<__half2*>(prepared_row(task, part, head, output_row));
#pragma unroll
    for (int i = 0; i < lane_pairs; ++i) {
      const float a = x[i].x * factor * own[i].weights.x;
      const float b = x[i].y * factor * own[i].weights.y;
      to[8 * i + lane() % 8] = __floats2half2_rn(a * own[i].cosine - b * own[i].sine,
                                                 b * own[i].cosine + a * own[i].sine);
    }
  }
}

}  // namespace carat::cuda::encoder
