// A program's matrices and vectors on the device.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "cuda/hardware.h"
#include "cuda/runtime.h"
#include "cuda/tasks.h"

namespace carat::cuda {

class DeviceWeights {
 public:
  /// Gives everything its place in `arena`, and copies nothing yet.
  DeviceWeights(const kernels::Program& program, Arena& arena);

  void upload(const Hardware& hardware, cudaStream_t stream) const;

  /// Returns an op's matrices. Neighbours of one format are joined, and a gate is interleaved with
  /// its up matrix. For a MoE op they are the first expert's, with the down matrix last, and the
  /// other experts' follow each in memory.
  std::span<const Tiles> matrices(int op) const { return matrices_[op]; }

  /// Null for an empty vector.
  const float* vector(kernels::Vector host) const;

 private:
  /// A plain matrix is a stack of one.
  using Stack = kernels::ExpertMatrices;

  struct Upload {
    Stack stack;
    int count;
    Tiles tiles;
    int first_strip;
    int gap;

    /// The size of a row in f16, if the matrix is converted to that on its way, and otherwise 0.
    std::size_t widened_bytes() const {
      return tiles.format == stack.first.format ? 0 : sizeof(kernels::Half) * tiles.columns;
    }
    std::size_t passing_bytes() const { return stack.first.row_bytes() + widened_bytes(); }
  };

  void place(const kernels::Gather& /*gather*/, Arena& /*arena*/) {}
  void place(const kernels::MatMul& matmul, Arena& arena);
  void place(const kernels::GeGLU& gate, Arena& arena);
  void place(const kernels::MoE& experts, Arena& arena);
  void place(const kernels::NormAdd& norm_add, Arena& arena);
  void place(const kernels::PagedAttention& attention, Arena& arena);
  void place(const kernels::LmHead& head, Arena& arena);
  void place(const kernels::Input& input, Arena& arena);
  void place(kernels::Vector vector, Arena& arena);
  void place_gate(const Stack& gate, const Stack* up, int count, Arena& arena);
  void place(std::span<const Stack> stacks, Format format, int count, bool interleaved,
             Arena& arena);

  std::vector<std::vector<Tiles>> matrices_;
  std::vector<Upload> uploads_;
  std::map<std::pair<const float*, std::size_t>, float*> vectors_;
};

}  // namespace carat::cuda
