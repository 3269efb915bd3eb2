// From an Input to an operand: the residual sum, its norms, and rounding.
#pragma once

#include "cuda/device/results.cuh"

namespace carat::cuda {

/// A warp keeps one segment of a row in registers across both norms, so the inputs cost one trip to
/// L2. Squares are summed by segment and then in order: a row's bits do not depend on its neighbours.
class Normaliser {
 public:
  /// Loads the norm weights, so it can be made before the previous task is complete.
  __device__ Normaliser(const Source& input, int rows)
      : input_(input), segments_(static_cast<unsigned>(input.width + segment_columns - 1) / segment_columns) {
    // Exact for numbers this small, and a tenth of the instructions of an integer division.
    const float per_segment = __fdividef(1, segments_);
    own_row_ = (warp() + 0.5F) * per_segment;
    round_rows_ = (block_warps + 0.5F) * per_segment;
    first_column_ = (warp() - own_row_ * segments_) * segment_columns + 4 * lane();
    const bool needed = own_row_ < min(rows, round_rows_);
    branch_norm_ = load(input_.branch_norm, needed && input_.branch_norm != nullptr);
    norm_ = load(input_.norm, needed && input_.norm != nullptr);
  }

  /// Calls `emit(row, column, values, present)` for each of the rows, and ends with a barrier.
  /// `squares` is prepare_shared_bytes of shared memory.
  template <class Emit>
  __device__ void run(int first_row, int end_row, bool keeps_sum, float* squares, Emit emit) const {
    const bool has_branch = input_.branch_norm != nullptr;
    for (int round = first_row; round < end_row; round += round_rows_) {
      const int row = round + own_row_;
      const bool active = own_row_ < round_rows_ && row < end_row;
      Segment branch{};
      Segment value{};
      if (active) {
        branch = load(at(input_.branch, row, 0), has_branch);
        value = load(at(input_.source, row, 0), true);
      }
      if (has_branch) {
        normalise(branch, branch_norm_, active, squares);
        if (active) add_branch(value, branch, keeps_sum ? at(input_.sum, row, 0) : nullptr);
      }
      if (input_.norm != nullptr) normalise(value, norm_, active, squares + block_warps);
      if (active) {
#pragma unroll
        for (int i = 0; i < parts; ++i) emit(row, column(i), value.part[i], column(i) < input_.width);
      }
      __syncthreads();
    }
  }

 private:
  static constexpr int parts = segment_columns / tile_columns;
  struct Segment {
    float4 part[parts];
  };

  __device__ int column(int part) const { return first_column_ + part * tile_columns; }

  __device__ Segment load(const float* row, bool wanted) const {
    Segment segment{};
#pragma unroll
    for (int i = 0; i < parts; ++i) {
      if (wanted && column(i) < input_.width) segment.part[i] = load4(row + column(i));
    }
    return segment;
  }

  __device__ void normalise(Segment& segment, const Segment& weights, bool active, float* squares) const {
    if (active) {
      float sum = 0;
#pragma unroll
      for (const float4& part : segment.part) sum += dot(part, part);
      sum = lane_sum(sum);
      if (lane() == 0) squares[warp()] = sum;
    }
    __syncthreads();
    if (!active) return;
    const float* own = squares + own_row_ * segments_;
    float total = 0;
#pragma unroll 1
    for (int first = 0; first < segments_; first += 4) {
      const auto square = [&](int i) { return first + i < segments_ ? own[first + i] : 0; };
      total += (square(0) + square(1)) + (square(2) + square(3));
    }
    const float inverse = inverse_rms(total, input_.width, input_.epsilon);
#pragma unroll
    for (int i = 0; i < parts; ++i) segment.part[i] = segment.part[i] * inverse * weights.part[i];
  }

  __device__ void add_branch(Segment& value, const Segment& branch, float* sum) const {
#pragma unroll
    for (int i = 0; i < parts; ++i) value.part[i] = (value.part[i] + branch.part[i]) * input_.scale;
    if (sum == nullptr) return;
#pragma unroll
    for (int i = 0; i < parts; ++i) {
      if (column(i) < input_.width) store4(sum + column(i), value.part[i]);
    }
  }

  const Source& input_;
  const int segments_;  ///< of a row
  int round_rows_;
  int own_row_;  ///< within a round
  int first_column_;
  Segment branch_norm_;
  Segment norm_;
};

template <class Block>
__device__ void run(const PrepareTask& task, Block& block) {
  const int first_row = block.index * task.rows_per_block;
  const int end_row = min(task.rows, first_row + task.rows_per_block);
  const Source& input = task.input;
  const auto to_output = [&](int row, int column, float4 values, bool present) {
    emit(task.output, row, column, values, present);
  };
  if (input.branch_norm != nullptr || input.norm != nullptr) {
    Normaliser normaliser(input, end_row - first_row);
    block.wait();
    return normaliser.run(first_row, end_row, true, reinterpret_cast<float*>(block.shared), to_output);
  }
  block.wait();
  for (int row = first_row; row < end_row; ++row) {
    for (int chunk = warp(); chunk < chunk_count(input.width); chunk += block_warps) {
      const int column = chunk * tile_columns + 4 * lane();
      const bool present = column < input.width;
      to_output(row, column, present ? load4(at(input.source, row, column)) : float4{}, present);
    }
  }
}

}  // namespace carat::cuda
