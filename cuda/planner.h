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
  /// Set if it need not wait for the step before it. Only the persistent kernel makes use of that.
  bool runs_beside_previous = false;
};

/// Brings in one of the streamed matrices.
struct Fetch {
  int matrix;
};

struct Plan {
  std::vector<std::variant<Kernel, Gemm, Fetch>> steps;
  std::vector<std::size_t> op_ends;  ///< for each op, how many steps come before the next op's
};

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
