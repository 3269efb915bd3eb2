// This folder's two sources are compiled once for each instruction set, and define these names.
#pragma once

#include <cstddef>

namespace carat::cli::kernel_bench {

/// Each loop returns how many operations it did.
struct Loops {
  double (*multiply_floats)();
  double (*multiply_bytes)();
};

extern const Loops portable_loops, avx2_loops, avx_vnni_loops, avx512_loops, neon_loops;

/// output = input @ weights^T, all row-major.
struct Slab {
  const float* weights;
  const float* input;
  float* output;
  std::ptrdiff_t outputs;
  std::ptrdiff_t inputs;
  std::ptrdiff_t rows;
  std::ptrdiff_t output_stride;
};

using EigenMatMul = void(const Slab&);
EigenMatMul portable_eigen, avx2_eigen, avx512_eigen;

}  // namespace carat::cli::kernel_bench
