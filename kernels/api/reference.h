// The steps' mathematics in double precision, written for plainness. It shares nothing with the
// kernels but the descriptions of the block formats.
#pragma once

#include <span>
#include <vector>

#include "carat/kernels.h"
#include "kernels/ops.h"

namespace carat::kernels::reference {
// Tells these from the public functions of the same names, which a shared library exports.
inline namespace tables {

/// A row-major array.
struct Table {
  int rows = 0;
  int columns = 0;
  std::vector<double> values;

  Table(int rows, int columns, double value = 0)
      : rows(rows), columns(columns), values(static_cast<std::size_t>(rows) * columns, value) {}

  double& operator()(std::size_t row, int column) { return values[row * columns + column]; }
  const double& operator()(std::size_t row, int column) const {
    return values[row * columns + column];
  }

  Table row_range(int first, int count) const;
  Table column_range(int first, int count) const;
  void append(const Table& more);
};

Table dequantise(const Matrix& matrix);

Table product(const Table& input, const Matrix& matrix, Rounding rounding);

/// Normalises each run of `weights.size()` columns.
Table norm(Table x, Vector weights, double epsilon);

/// Turns every head of each row by that row's position.
Table rotate(Table x, const Rope& rotation, std::span<const int> positions);

/// The output of one row of query heads, over all the keys and values given.
Table attend(const Table& queries, const Table& keys, const Table& values, int head_size);

}  // namespace tables
}  // namespace carat::kernels::reference
