#pragma once

#include <vector>

#include "kernels/ops.h"

namespace carat::kernels::split {

/// What a step touches, as pointers into it.
struct Operands {
  explicit Operands(Op& step);

  std::vector<Buffer*> read;
  std::vector<Buffer*> written;
  std::vector<Matrix> multiplied;  ///< of experts, the first one's
};

}  // namespace carat::kernels::split
