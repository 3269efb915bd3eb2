// Cuts a program into tasks for batches of one shape.
#pragma once

#include <variant>
#include <vector>

#include "cuda/blas.h"
#include "cuda/launch.h"
#include "cuda/staging.h"
#include "cuda/weights.h"
#include "cuda/workspace.h"

namespace carat::cuda {

struct Kernel {
  Task task;
  int shared_bytes = 0;
  /// Whether latency, not throughput, sets its time; the resident kernel takes only those.
  bool brief = false;
};

using Plan = std::vector<std::variant<Kernel, Gemm>>;

/// What a plan's addresses point into.
struct Resources {
  const kernels::Program& program;
  const Hardware& hardware;
  const Weights& weights;
  const Workspace& workspace;
  const Staging& staging;
  kernels::TokenLogit* candidates;
  int* not_finite;
  bool has_blas;
};

Plan make_plan(const Resources& resources, const Shape& shape, int stage);

}  // namespace carat::cuda
