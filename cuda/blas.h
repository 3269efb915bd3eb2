// cuBLAS, loaded when first needed, so that carat starts quickly and runs without it.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>

#include "cuda/tasks.h"

namespace carat::cuda {

/// output = activations @ weights^T, from two row-major 16-bit matrices with `columns` columns.
struct Gemm {
  const std::byte* weights;
  int weight_rows;
  const std::byte* activations;
  int rows;
  int columns;
  Floats output;
  bool f16 = false;  ///< the operands are f16 rather than bf16
};

class Blas {
 public:
  /// Null if the library is missing, or does not work on this card.
  static std::unique_ptr<Blas> load(cudaStream_t stream, std::byte* workspace,
                                    std::size_t workspace_bytes);

  virtual ~Blas() = default;
  virtual void multiply(const Gemm& gemm) const = 0;
};

}  // namespace carat::cuda
