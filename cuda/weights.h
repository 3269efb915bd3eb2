// A program's matrices and vectors on the device.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "cuda/hardware.h"
#include "cuda/runtime.h"
#include "cuda/tasks.h"

namespace carat::cuda {

class Weights {
 public:
  /// Gives everything its place in `arena`, and copies nothing yet.
  Weights(const kernels::Program& program, Arena& arena);

  void upload(const Hardware& hardware, cudaStream_t stream) const;

  /// A step's matrices. Neighbours of one format are joined, and a gate is interleaved with its up.
  /// For Experts they are the first expert's, with down last; the others' follow each.
  std::span<const Tiles> matrices(int step) const { return matrices_[step]; }

  /// Null for an empty vector.
  const float* vector(kernels::Vector host) const;

 private:
  /// A plain matrix is a stack of one.
  using Stack = kernels::ExpertMatrices;

  struct Placement {
    Stack stack;
    int count;
    Tiles tiles;
    int first_strip;
    int gap;

    /// Of a row in f16, if it must be widened to that on its way; else 0.
    std::size_t widened_bytes() const {
      return tiles.format == stack.first.format ? 0 : sizeof(kernels::Half) * tiles.columns;
    }
    std::size_t passing_bytes() const { return stack.first.row_bytes() + widened_bytes(); }
  };

  void place(const kernels::Gather& /*gather*/, Arena& /*arena*/) {}
  void place(const kernels::MatMul& project, Arena& arena);
  void place(const kernels::GeGLU& gate, Arena& arena);
  void place(const kernels::MoE& experts, Arena& arena);
  void place(const kernels::NormAdd& blend, Arena& arena);
  void place(const kernels::PagedAttention& attend, Arena& arena);
  void place(const kernels::LmHead& head, Arena& arena);
  void place(const kernels::Input& input, Arena& arena);
  void place(kernels::Vector vector, Arena& arena);
  void place_gate(const Stack& gate, const Stack* up, int count, Arena& arena);
  void place(std::span<const Stack> stacks, Format format, int count, bool interleaved,
             Arena& arena);

  std::vector<std::vector<Tiles>> matrices_;
  std::vector<Placement> placements_;
  std::map<std::pair<const float*, std::size_t>, float*> vectors_;
};

}  // namespace carat::cuda
