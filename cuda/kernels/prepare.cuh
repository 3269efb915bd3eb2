// Prepares a matmul's operand: the residual sum, RMSNorm, and quantisation of the activations.
#pragma once

#include "cuda/kernels/epilogue.cuh"

namespace carat::cuda {

/// A warp keeps one segment of a row in registers across both norms, so the inputs cost one trip to
/// L2. Squares are summed by segment and then in order: a row's bits do not depend on its
/// neighbours.
class Normaliser {
 public:
  /// Loads the norm weights, so it can be made before the previous task is complete. A decode step
  /// waits for what follows, so as much as possible is computed here.
  __device__ Normaliser(const DeviceInput& input, int first_row, int end_row, bool keeps_sum)
      : input_(input),
        width_(input.width),
        segments_(static_cast<unsigned>(width_ + segment_columns - 1) / segment_columns),
        has_branch_(input.branch_norm != nullptr),
        has_norm_(input.norm != nullptr),
        keeps_sum_(keeps_sum),
        round_(first_row),
        end_row_(end_row) {
    // Exact for numbers this small, and a tenth of the instructions of an integer division.
    const float per_segment = __fdividef(1, segments_);
    own_row_ = (warp() + 0.5F) * per_segment;
    round_rows_ = (block_warps + 0.5F) * per_segment;
    column_ = (warp() - own_row_ * segments_) * segment_columns + 4 * lane();
    begin_round();
    branch_norm_ = load(input.branch_norm, active_ && has_branch_);
    norm_ = load(input.norm, active_ && has_norm_);
  }

  /// Calls `emit(row, column, segment)` for each of the rows, and ends with a barrier. `squares` is
  /// prepare_shared_bytes of shared memory.
  template <class Emit>
  __device__ void run(float* squares, Emit emit) {
    while (true) {
      Segment branch = load(branch_, active_ && has_branch_);
      Segment value = load(source_, active_);
      if (has_branch_) {
        normalise(branch, branch_norm_, squares);
        if (active_) add_branch(value, branch);
      }
      if (has_norm_) normalise(value, norm_, squares + block_warps);
      if (active_) emit(round_ + own_row_, column_, value);
      __syncthreads();
      if ((round_ += round_rows_) >= end_row_) return;
      begin_round();
    }
  }

 private:
  static constexpr int parts = segment_columns / tile_columns;
  using Segment = Fours<parts>;

  __device__ void begin_round() {
    active_ = own_row_ < min(round_rows_, end_row_ - round_);
    branch_ = at(input_.branch, round_ + own_row_, 0);
    source_ = at(input_.source, round_ + own_row_, 0);
  }

  __device__ Segment load(const float* row, bool enabled) const {
    Segment segment;
#pragma unroll
    for (int i = 0; i < parts; ++i) {
      segment.part[i] = load4_if(enabled && column_ + i * tile_columns < width_,
                                 row + column_ + i * tile_columns);
    }
    return segment;
  }

  __device__ void normalise(Segment& segment, const Segment& weights, float* squares) const {
    const float epsilon = input_.epsilon;
    if (active_) {
      float sum = 0;
#pragma unroll
      for (const float4& part : segment.part) sum += dot(part, part);
      sum = lane_sum(sum);
      if (lane() == 0) squares[warp()] = sum;
    }
    __syncthreads();
    if (!active_) return;
    const float* own = squares + own_row_ * segments_;
    float total = 0;
#pragma unroll 1
    for (int first = 0; first < segments_; first += 4) {
      const auto square = [&](int i) { return first + i < segments_ ? own[first + i] : 0; };
      total += (square(0) + square(1)) + (square(2) + square(3));
    }
    const float inverse = inverse_rms(total, width_, epsilon);
#pragma unroll
    for (int i = 0; i < parts; ++i) segment.part[i] = segment.part[i] * weights.part[i] * inverse;
  }

  __device__ void add_branch(Segment& value, const Segment& branch) const {
    const float scale = input_.scale;
#pragma unroll
    for (int i = 0; i < parts; ++i) value.part[i] = (value.part[i] + branch.part[i]) * scale;
    if (keeps_sum_) emit({input_.sum, {}, width_}, round_ + own_row_, column_, value);
  }

  const DeviceInput& input_;
  const int width_;
  const int segments_;  ///< of a row
  const bool has_branch_;
  const bool has_norm_;
  const bool keeps_sum_;
  int round_;  ///< its first row
  const int end_row_;
  int round_rows_;
  int own_row_;  ///< within a round
  int column_;
  bool active_;
  const float* branch_;
  const float* source_;
  Segment branch_norm_;
  Segment norm_;
};

template <class Block>
__device__ void run(const PrepareTask& task, Block& block) {
  const int first_row = block.index * task.rows_per_block;
  const int end_row = min(task.rows, first_row + task.rows_per_block);
  const DeviceInput& input = task.input;
  const Destination output = task.output;
  if (input.branch_norm != nullptr || input.norm != nullptr) {
    Normaliser normaliser(input, first_row, end_row, true);
    block.wait();
    return normaliser.run(reinterpret_cast<float*>(block.shared),
                          [&](int row, int column, const auto& values) {
                            if (task.assignments == nullptr)
                              return emit(output, row, column, values);
                            const int own = row * task.copies + min(lane(), task.copies - 1);
                            const int place = __ldcg(&task.assignments[own].place);
#pragma unroll 1
                            for (int k = 0; k < task.copies; ++k)
                              emit(output, __shfl_sync(all_lanes, place, k), column, values);
                          });
  }
  block.wait();
  for (int row = first_row; row < end_row; ++row) {
    for (int chunk = warp(); chunk < chunk_count(input.width); chunk += block_warps) {
      const int column = chunk * tile_columns + 4 * lane();
      emit(output, row, column, load4_if(column < input.width, at(input.source, row, column)));
    }
  }
}

}  // namespace carat::cuda
