// One thread's view of a batch, and the ops that it runs together with the other threads.
#pragma once

#include <cmath>

#include "kernels/cpu/operands.h"
#include "kernels/cpu/residency.h"
#include "kernels/cpu/work_stealing.h"
#include "kernels/cpu/workspace.h"

namespace carat::kernels::cpu {

struct BatchThread {
  const Program& program;
  const Batch& batch;
  const Kernels& kernels;
  const Workspace& workspace;
  const SparseTables& tables;
  const ThreadScratch& scratch;
  PoolThread pool;

  /// Computes output = RMSNorm(x * factor, weights). Null weights are ones.
  void normalise(const float* x, const float* weights, int count, float* output,
                 float factor = 1) const {
    const float mean = kernels.sum_of_squares(x, count) / static_cast<float>(count);
    kernels.scale(x, factor / std::sqrt(mean * factor * factor + program.epsilon), weights, count,
                  output);
  }
};

/// Computes RoPE's cosines and sines for every row, before any attention op.
void compute_cos_sin(BatchThread& thread);

/// The matmul of an LmHead that has clusters.
void multiply_clusters(BatchThread& thread, const LmHead& head, const Clusters& clusters);

void run(BatchThread& thread, const Op& op, const Gather& gather);
void run(BatchThread& thread, const Op& op, const MatMul& matmul);
void run(BatchThread& thread, const Op& op, const GeGLU& gate);
void run(BatchThread& thread, const Op& op, const MoE& experts);
void run(BatchThread& thread, const Op& op, const NormAdd& norm_add);
void run(BatchThread& thread, const Op& op, const PagedAttention& attention);
void run(BatchThread& thread, const Op& op, const LmHead& head);

}  // namespace carat::kernels::cpu
