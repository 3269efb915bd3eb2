// The ops in plain loops and double precision, against which the kernels are checked. This shares
// nothing with the kernels but the descriptions of the block formats.
#pragma once

#include <span>
#include <vector>

#include "carat/kernels.h"
#include "kernels/ops.h"

namespace carat::kernels::reference {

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

/// Matmul: each row of `input` gives a row of `matrix.rows` outputs.
Table product(const Table& input, const Matrix& matrix, Rounding rounding);

/// RMSNorm of each run of `weights.size()` columns.
Table norm(Table x, Vector weights, double epsilon);

/// RoPE: rotates every head of each row by that row's position.
Table rotate(Table x, const Rope& rope, std::span<const int> positions);

/// GeGLU: gelu(x) * factors
Table gate(const Table& x, Table factors);

/// Grouped-query attention (GQA) of one row of query heads over all the keys and values given.
Table attend(const Table& queries, const Table& keys, const Table& values, int head_size);

}  // namespace carat::kernels::reference
