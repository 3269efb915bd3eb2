// Seeded operands, and the comparison of results with the reference's.
#pragma once

#include <span>
#include <vector>

#include "carat/kernels.h"
#include "examples/carat/bench/kernels/cases.h"

namespace carat::cli::trials {

/// A random matrix whose rows have a length of about 1.
class RandomWeights {
 public:
  RandomWeights(gguf::TensorType type, int rows, int columns);

  kernels::Weights all() const { return row_range(0, rows_); }
  kernels::Weights row_range(int first, int count) const;
  std::vector<float> dequantised() const;

 private:
  gguf::TensorType type_;
  int rows_;
  int columns_;
  std::vector<std::byte> bytes_;
};

/// Bell-shaped, with an RMS of 1.
std::vector<float> random_floats(std::size_t count, int seed);

/// Whole 64ths, with 127 of them in each block of 32. No kernel's rounding changes them, so a check
/// cannot fail over a tie.
std::vector<float> exact_floats(std::size_t count);

/// With scores whose deviation is 2: some keys dominate, but all of them count.
kernels::Heads heads_of(const Case& c);

/// Up to `most` numbers below `count`, evenly spread, with the first and the last.
std::vector<int> spread(int count, int most);

template <class T>
std::span<const T> row_of(const std::vector<T>& values, std::size_t row, std::size_t width) {
  return std::span(values).subspan(row * width, width);
}

/// RMS, relative to what is expected; infinite if a value is not finite.
double relative_error(std::span<const float> found, std::span<const double> expected);

}  // namespace carat::cli::trials
