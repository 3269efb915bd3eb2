// Which weights stay in memory: those that are multiplied, and not the tables that are only
// gathered.
#pragma once

#include <vector>

#include "kernels/ops.h"

namespace carat::kernels::cpu {

/// The size of the matrices that are read whole, each counted once.
std::size_t multiplied_bytes(const Program& program);

/// The tables that lie in a mapped file and are only ever gathered.
class SparseTables {
 public:
  explicit SparseTables(const Program& program);

  /// Starts reading a row, if the table is one of these. Rows asked for together arrive together.
  void request(const Matrix& table, int row) const;

  /// Unmaps a row again, if the table is one of these. A fault also maps the row's neighbours in
  /// the page cache, so a long text would otherwise make the whole table resident.
  void release(const Matrix& table, int row) const;

 private:
  bool holds(const Matrix& table) const;

  std::vector<const std::byte*> tables_;
};

}  // namespace carat::kernels::cpu
