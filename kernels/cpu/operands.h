#pragma once

#include "kernels/cpu/kernels.h"
#include "kernels/ops.h"

namespace carat::kernels::cpu {

inline const FormatKernels& kernels_for(const Kernels& kernels, Format format) {
  return kernels.formats[static_cast<std::size_t>(format)];
}

/// Some rows of input, prepared for each of a few matrices. Neighbours of one format share them.
class Operands {
 public:
  Operands(const Kernels& kernels, std::span<const Matrix* const> matrices, int rows,
           std::byte* memory)
      : rows_(rows), count_(static_cast<int>(matrices.size())), memory_(memory) {
    for (int i = 0; i < count_; ++i) {
      const Matrix& matrix = *matrices[i];
      const bool shares = i > 0 && matrix.format == matrices[i - 1]->format;
      parts_[i] = {&kernels_for(kernels, matrix.format), matrix.columns,
                   shares ? parts_[i - 1].offset : bytes_};
      if (!shares) bytes_ += parts_[i].kernels->operand_bytes(matrix.columns, rows);
    }
  }

  std::size_t bytes() const { return bytes_; }

  /// Of a large batch, more than max_streamed_rows rows, from a multiple of band_multiple on.
  Operands row_range(int first, int count) const {
    Operands range = *this;
    range.rows_ = count;
    for (Part& part : std::span(range.parts_).first(count_))
      part.offset += part.kernels->operand_bytes(part.columns, first);
    return range;
  }

  /// See PrepareTask.
  void prepare(int first, std::span<const float* const> inputs) const {
    for (int i = 0; i < count_; ++i) {
      const Part& part = parts_[i];
      if (i > 0 && part.offset == parts_[i - 1].offset) continue;
      part.kernels->prepare({inputs.data(), part.columns, first, static_cast<int>(inputs.size()),
                             rows_, memory_ + part.offset});
    }
  }

  /// `weights` are some rows of matrix `index`, or of one like it.
  void multiply(int index, const Matrix& weights, float* output, std::size_t stride,
                std::byte* panel) const {
    parts_[index].kernels->multiply({.weights = weights.data,
                                     .weight_stride = weights.row_bytes(),
                                     .weight_rows = weights.rows,
                                     .columns = weights.columns,
                                     .operands = memory_ + parts_[index].offset,
                                     .operand_rows = rows_,
                                     .output = output,
                                     .output_stride = stride,
                                     .panel = panel});
  }

 private:
  struct Part {
    const FormatKernels* kernels;
    int columns;
    std::size_t offset;
  };

  int rows_;
  int count_;
  std::array<Part, max_fused_matrices> parts_{};
  std::size_t bytes_ = 0;
  std::byte* memory_;
};

}  // namespace carat::kernels::cpu
