// Lowers a program's ops to tasks, for batches of one shape.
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
  /// Whether latency rather than throughput sets its time. The persistent kernel takes only those.
  bool latency_bound = false;
  int pieces = 1;  ///< the launches among which its blocks are divided
};

/// Brings in one of the streamed matrices.
struct Fetch {
  int matrix;
};

using Plan = std::vector<std::variant<Kernel, Gemm, Fetch>>;

/// What a plan's addresses point into.
struct Resources {
  const kernels::Program& program;
  const Hardware& hardware;
  const DeviceWeights& weights;
  const Workspace& workspace;
  const Staging& staging;
  kernels::TokenLogit* candidates;
  int* not_finite;
  bool has_blas;
};

Plan make_plan(const Resources& resources, const BatchShape& shape, int stage);

}  // namespace carat::cuda
