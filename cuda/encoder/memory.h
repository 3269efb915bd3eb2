#pragma once

#include <map>

#include "cuda/encoder/launch.h"
#include "cuda/runtime.h"
#include "kernels/backend.h"

namespace carat::cuda::encoder {

/// Where a program's weights and scratch lie on the device. Over no memory, it only measures.
class Memory {
 public:
  Memory(const kernels::encoder::Program& program, std::byte* base);

  const kernels::Footprint& footprint() const { return footprint_; }

  /// Matrices pass through the scratch, and are rounded on the device.
  void upload(cudaStream_t stream) const;

  const HalfRows& operator[](const kernels::Matrix& matrix) const {
    return matrices_.at(matrix.data);
  }
  const float* operator[](kernels::Vector vector) const {
    return vector.empty() ? nullptr : vectors_.at(vector.data());
  }

  std::uint8_t* rgb() const { return rgb_; }
  PatchRows patch_rows(kernels::encoder::Buffer buffer,
                       const kernels::encoder::Source& source) const;

  // These share their room.
  HalfRows rounded(const PatchRows& input) const;
  Half* prepared_heads() const { return halves_; }

 private:
  void place(const kernels::Matrix& matrix, Arena& arena);
  void place(kernels::Vector vector, Arena& arena);
  void place_scratch(Arena& arena);
  void upload(const kernels::Matrix& matrix, cudaStream_t stream) const;
  void upload(kernels::Vector vector, cudaStream_t stream) const;

  const kernels::encoder::Program& program_;
  kernels::Footprint footprint_;
  // By their address on the host.
  std::map<const std::byte*, HalfRows> matrices_;
  std::map<const float*, float*> vectors_;

  std::uint8_t* rgb_ = nullptr;  ///< the start of the scratch
  std::vector<float*> slots_;
  Half* halves_ = nullptr;
  float* scales_ = nullptr;
};

}  // namespace carat::cuda::encoder
