// The backends that the step tests run on. Each executable that links them defines `targets`.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "kernels/backend.h"

namespace carat::kernels::test {

/// What happens to a product's operands before they are multiplied and summed in f32.
enum class Rounding {
  none,
  int8_blocks,  ///< each 32 inputs to multiples of max|x| / 127, ties to even; weights exact
  bf16,         ///< inputs and dequantised weights, to nearest even
};

struct Target {
  std::string name;
  std::function<std::unique_ptr<Backend>(const Program&)> make;
  /// `rows` is the number of rows that the step computes.
  std::function<Rounding(Format format, int rows)> rounding;
  bool widens_sensitive = false;  ///< whether a sensitive Project's weights become f16
};

std::vector<Target> targets();

}  // namespace carat::kernels::test
