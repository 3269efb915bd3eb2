// What only the tests need of the reference, and the means to compare with it.
#pragma once

#include "kernels/api/reference.h"
#include "tests/kernels/targets.h"

namespace carat::kernels {
namespace test {

using reference::Table;

/// The largest relative RMS error of any row; infinite if a value is not finite.
double worst_row_error(const Table& found, const Table& expected);

Half to_f16(double value);
Half to_bf16(double value);

}  // namespace test

namespace reference {

/// x * x_factor + y * y_factor
Table combine(const Table& x, double x_factor, const Table& y, double y_factor);

Table soft_cap(const Table& x, double cap);

}  // namespace reference
}  // namespace carat::kernels
