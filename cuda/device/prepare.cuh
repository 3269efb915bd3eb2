// From an Input to an operand: the residual sum, its norms, and rounding.
#pragma once

#include "cuda/device/results.cuh"

namespace carat::cuda {

/// Prepares as many whole rows as fit in round_chunks. A warp keeps its chunks in registers across
/// both norms, so the inputs cost one trip to L2. Squares are summed by chunk and then in order,
/// whichever warp holds them: a row's bits do not depend on its neighbours.
__device__ inline void prepare_round(const Source& input, int first_row, int rows, bool keeps_sum,
                                     const Destination& output, float* squares) {
  constexpr int held = round_chunks / block_warps;
  const int chunks = chunk_count(input.width);
  const bool has_branch = input.branch.data != nullptr;
  const bool has_norm = input.norm != nullptr;

  struct {
    int row, column;
    bool present;
    float4 value, branch, branch_norm, norm;
  } parts[held] = {};
  const auto for_each_part = [&](auto function) {
#pragma unroll
    for (int i = 0; i < held; ++i) {
      if (const int item = warp() + i * block_warps; item < rows * chunks) function(parts[i], item);
    }
  };
  const auto inverse_row_rms = [&](const float* table, int row) {
    float total = 0;
#pragma unroll 4
    for (int chunk = 0; chunk < chunks; ++chunk) total += table[row * chunks + chunk];
    return inverse_rms(total, input.width, input.epsilon);
  };

  for_each_part([&](auto& part, int item) {
    part.row = rows == 1 ? 0 : item / chunks;
    part.column = (item - part.row * chunks) * tile_columns + 4 * lane();
    part.present = part.column < input.width;
    if (!part.present) return;
    if (has_branch) part.branch = load4(at(input.branch, first_row + part.row, part.column));
    part.value = load4(at(input.source, first_row + part.row, part.column));
    if (has_branch) part.branch_norm = load4(input.branch_norm + part.column);
    if (has_norm) part.norm = load4(input.norm + part.column);
  });

  if (has_branch) {
    for_each_part([&](auto& part, int item) {
      const float sum = lane_sum(dot(part.branch, part.branch));
      if (lane() == 0) squares[item] = sum;
    });
    __syncthreads();
    for_each_part([&](auto& part, int) {
      const float4 branch = part.branch * inverse_row_rms(squares, part.row) * part.branch_norm;
      part.value = (part.value + branch) * input.scale;
      if (keeps_sum && part.present) {
        store4(at(input.sum, first_row + part.row, part.column), part.value);
      }
    });
  }

  if (has_norm) {
    for_each_part([&](auto& part, int item) {
      const float sum = lane_sum(dot(part.value, part.value));
      if (lane() == 0) squares[round_chunks + item] = sum;
    });
    __syncthreads();
    for_each_part([&](auto& part, int) {
      part.value = part.value * inverse_row_rms(squares + round_chunks, part.row) * part.norm;
    });
  }

  for_each_part([&](auto& part, int) {
    if (part.present) emit(output, first_row + part.row, part.column, part.value);
  });
}

/// Ends with a barrier. `squares` is prepare_shared_bytes of shared memory.
__device__ inline void prepare_rows(const Source& input, int first_row, int end_row, bool keeps_sum,
                                    const Destination& output, float* squares) {
  const int per_round = end_row - first_row == 1 ? 1 : round_chunks / chunk_count(input.width);
  for (int row = first_row; row < end_row; row += per_round) {
    prepare_round(input, row, min(per_round, end_row - row), keeps_sum, output, squares);
    __syncthreads();
  }
}

template <class Block>
__device__ void run(const PrepareTask& task, Block& block) {
  const int first_row = block.index * task.rows_per_block;
  const int end_row = min(task.rows, first_row + task.rows_per_block);
  const Source& input = task.input;
  block.wait();
  if (input.branch.data != nullptr || input.norm != nullptr) {
    return prepare_rows(input, first_row, end_row, true, task.output,
                        reinterpret_cast<float*>(block.shared));
  }
  for (int row = first_row; row < end_row; ++row) {
    for (int column = 4 * thread(); column < input.width; column += 4 * block_threads) {
      emit(task.output, row, column, load4(at(input.source, row, column)));
    }
  }
}

}  // namespace carat::cuda
