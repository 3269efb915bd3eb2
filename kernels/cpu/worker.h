// One thread's view of a batch, and the steps that it runs together with the others.
#pragma once

#include <cmath>

#include "kernels/cpu/operands.h"
#include "kernels/cpu/residency.h"
#include "kernels/cpu/work_stealing.h"
#include "kernels/cpu/workspace.h"

namespace carat::kernels::cpu {

struct Worker {
  const Program& program;
  const Batch& batch;
  const Kernels& kernels;
  const Workspace& workspace;
  const SparseTables& tables;
  const ThreadScratch& scratch;
  TeamMember team;

  /// output = norm(x * factor, weights); null weights are ones.
  void normalise(const float* x, const float* weights, int count, float* output,
                 float factor = 1) const {
    const float mean = kernels.sum_of_squares(x, count) / static_cast<float>(count);
    kernels.scale(x, factor / std::sqrt(mean * factor * factor + program.epsilon), weights, count,
                  output);
  }
};

/// Fills Workspace::turns, before any Attend.
void compute_cos_sin(Worker& worker);

/// The product of a Head that has clusters.
void multiply_clusters(Worker& worker, const LmHead& head, const Clusters& clusters);

void run(Worker& worker, const Op& step, const Gather& gather);
void run(Worker& worker, const Op& step, const MatMul& project);
void run(Worker& worker, const Op& step, const GeGLU& gate);
void run(Worker& worker, const Op& step, const MoE& experts);
void run(Worker& worker, const Op& step, const NormAdd& blend);
void run(Worker& worker, const Op& step, const PagedAttention& attend);
void run(Worker& worker, const Op& step, const LmHead& head);

}  // namespace carat::kernels::cpu
