// A program's matrices and vectors on the device.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "cuda/upload.h"

namespace carat::cuda {

class DeviceWeights {
 public:
  /// Gives everything its place in `arena`, and copies nothing yet. The matrices of streamed ops
  /// take turns in a ring at its end.
  DeviceWeights(const kernels::Program& program, Arena& arena);

  /// Copies all but the streamed matrices.
  void upload(Uploader& uploader) const;

  /// The streamed matrices, in the order of their use.
  std::span<const MatrixSource> streamed() const { return streamed_; }
  /// Returns the index among those of an op's first.
  int first_streamed(int op) const { return first_streamed_[op]; }
  std::size_t ring_bytes() const { return ring_bytes_; }

  /// The size of the pieces in which these weights are uploaded.
  std::size_t piece_bytes() const;

  /// Returns an op's matrices. Neighbours of one format are joined, and a gate is interleaved with
  /// its up matrix. For a MoE op they are the first expert's, with the down matrix last, and the
  /// other experts' follow each in memory.
  std::span<const Tiles> matrices(int op) const { return matrices_[op]; }

  /// Null for an empty vector.
  const float* vector(kernels::Vector host) const;

 private:
  using Stack = kernels::ExpertMatrices;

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
  void place_streamed(const kernels::Program& program, Arena& arena);

  std::vector<std::vector<Tiles>> matrices_;
  std::vector<MatrixSource> resident_;
  std::vector<MatrixSource> streamed_;
  std::vector<int> first_streamed_;
  std::size_t ring_bytes_ = 0;
  bool is_streamed_ = false;  ///< the op that is being placed
  std::map<std::pair<const float*, std::size_t>, float*> vectors_;
};

}  // namespace carat::cuda
