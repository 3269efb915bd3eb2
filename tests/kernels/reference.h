// The steps' mathematics in double precision, written for plainness. It shares nothing with the
// kernels but the descriptions of the block formats.
#pragma once

#include <span>
#include <vector>

#include "tests/kernels/targets.h"

namespace carat::kernels::test {

/// A row-major array.
struct Table {
  int rows = 0;
  int columns = 0;
  std::vector<double> values;

  Table(int rows, int columns, double value = 0)
      : rows(rows), columns(columns), values(static_cast<std::size_t>(rows) * columns, value) {}

  double& operator()(int row, int column) { return values[row * columns + column]; }
  double operator()(int row, int column) const { return values[row * columns + column]; }

  Table row_range(int first, int count) const;
  Table column_range(int first, int count) const;
  void append(const Table& more);
};

/// The largest relative RMS error of any row; infinite if a value is not finite.
double worst_row_error(const Table& found, const Table& expected);

Half to_f16(double value);
Half to_bf16(double value);

namespace reference {

Table dequantise(const Matrix& matrix);

Table product(const Table& input, const Matrix& matrix, Rounding rounding);

/// Normalises each run of `weights.size()` columns.
Table norm(const Table& x, Vector weights, double epsilon);

/// x * x_factor + y * y_factor
Table combine(const Table& x, double x_factor, const Table& y, double y_factor);

/// gelu(x) * factors
Table gate(const Table& x, const Table& factors);

Table soft_cap(const Table& x, double cap);

/// Turns every head of each row by that row's position.
Table rotate(const Table& x, const Rotation& rotation, std::span<const int> positions);

/// The output of one row of query heads, over all the keys and values given.
Table attend(const Table& queries, const Table& keys, const Table& values, int head_size);

}  // namespace reference
}  // namespace carat::kernels::test
