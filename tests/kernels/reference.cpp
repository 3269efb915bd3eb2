#include "tests/kernels/reference.h"

#include <Eigen/Core>

#include <cmath>
#include <limits>
#include <stdexcept>

namespace carat::kernels {
namespace {

using reference::Table;
using Dense = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

Eigen::Map<const Dense> view(const Table& table) {
  return {table.values.data(), table.rows, table.columns};
}

Table to_table(const Dense& dense) {
  Table table(static_cast<int>(dense.rows()), static_cast<int>(dense.cols()));
  table.values.assign(dense.data(), dense.data() + dense.size());
  return table;
}

}  // namespace

namespace test {

double worst_row_error(const Table& found, const Table& expected) {
  if (found.rows != expected.rows || found.columns != expected.columns)
    throw std::logic_error("tables of different shapes");
  if (!view(found).allFinite() || !view(expected).allFinite())
    return std::numeric_limits<double>::infinity();
  const Eigen::ArrayXd errors = (view(found) - view(expected)).rowwise().norm();
  const Eigen::ArrayXd sizes = view(expected).rowwise().norm();
  return (errors / sizes.max(std::numeric_limits<double>::min())).maxCoeff();
}

Half to_f16(double value) {
  return Eigen::numext::bit_cast<Half>(Eigen::half(static_cast<float>(value)));
}

Half to_bf16(double value) {
  return Eigen::numext::bit_cast<Half>(Eigen::bfloat16(static_cast<float>(value)));
}

}  // namespace test

namespace reference {

Table combine(const Table& x, double x_factor, const Table& y, double y_factor) {
  return to_table(view(x) * x_factor + view(y) * y_factor);
}

Table soft_cap(const Table& x, double cap) {
  return cap == 0 ? x : to_table(cap * (view(x).array() / cap).tanh());
}

}  // namespace reference
}  // namespace carat::kernels
