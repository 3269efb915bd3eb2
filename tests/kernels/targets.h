// The backends that the tests of ops run on. Each executable that links them defines `targets`.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "carat/kernels.h"
#include "kernels/backend.h"

namespace carat::kernels::test {

using kernels::Rounding;

struct Target {
  std::string name;  ///< begins with the instruction set or the family of kernels
  std::function<std::unique_ptr<Backend>(const Program&)> make;
  /// `rows` is the number of rows that the op computes.
  std::function<Rounding(Format format, int rows)> rounding;
  bool widens_sensitive = false;  ///< whether a sensitive MatMul's weights become f16
  /// If this is empty, experts round as a matmul of one row does.
  std::function<Rounding(const MoE& experts, Format format, int rows)> expert_rounding = {};
};

std::vector<Target> targets();

}  // namespace carat::kernels::test
