// What the planner and the workspace both need to know about a step.
#pragma once

#include "kernels/ops.h"

namespace carat::cuda {

/// The input of a step that multiplies matrices; null for the other steps.
inline const kernels::Input* product_input(const kernels::Op& step) {
  return std::visit(
      [](const auto& operation) -> const kernels::Input* {
        if constexpr (requires { operation.input; }) {
          return &operation.input;
        } else {
          return nullptr;
        }
      },
      step.kind);
}

/// Whether the input is its source, unchanged.
inline bool is_plain(const kernels::Input& input) { return !input.residual && input.norm.empty(); }

}  // namespace carat::cuda
