// The work that treats each row on its own: Gather, Blend, and a Head with clusters.
#include <limits>

#include "kernels/cpu/top_k.h"
#include "kernels/cpu/worker.h"

namespace carat::kernels::cpu {

void run(Worker& worker, const Op& step, const Gather& gather) {
  const Matrix& table = gather.table;
  const auto dequantise = kernels_for(worker.kernels, table.format).dequantise;
  worker.team.share(worker.batch.count(step.rows), [&](int first, int end) {
    const auto token = [&](int row) {
      const int own = worker.batch.rows[row].token;
      return own >= 0 ? own : gather.stand_in.value_or(own);
    };
    for (int row = first; row < end; ++row) {
      if (token(row) >= 0) worker.tables.request(table, token(row));
    }
    for (int row = first; row < end; ++row) {
      if (token(row) < 0) continue;
      float* output = worker.workspace.row(gather.output, row);
      dequantise(table.row(token(row)), table.columns, output);
      worker.tables.release(table, token(row));
      worker.kernels.scale(output, gather.scale, nullptr, table.columns, output);
    }
  });
}

void run(Worker& worker, const Op& step, const NormAdd& blend) {
  const Workspace& workspace = worker.workspace;
  const int size = static_cast<int>(blend.norm.size());
  worker.team.share_each(worker.batch.count(step.rows), [&](int row) {
    for (int column = 0; column < blend.output.width; column += size) {
      float* output = workspace.row(blend.output, row) + column;
      worker.normalise(workspace.row(blend.branch, row) + column, blend.norm.data(), size, output,
                       blend.branch_scale);
      const float* source = workspace.row(blend.source, row) + column;
      if (!blend.source_norm.empty()) {
        worker.normalise(source, blend.source_norm.data(), size, worker.scratch.rows);
        source = worker.scratch.rows;
      }
      worker.kernels.add(output, 1, source, blend.scale, size, output);
    }
  });
}

void multiply_clusters(Worker& worker, const LmHead& head, const Clusters& clusters) {
  const Workspace& workspace = worker.workspace;
  const Matrix& matrix = head.matrix;
  const int rows = worker.batch.num_outputs;
  const auto chosen = [&](int row) {
    return std::span(workspace.candidates + row * max_candidates, clusters.used);
  };
  worker.team.share_each(rows, [&](int row) {
    const std::span scores(workspace.row(clusters.scores, row), clusters.scores.width);
    select_candidates(worker.kernels, scores, 0, chosen(row));
    std::fill_n(workspace.row(head.output, row), matrix.rows,
                -std::numeric_limits<float>::infinity());
  });

  const std::size_t size = clusters.members.size() / clusters.scores.width;
  const auto dequantise = kernels_for(worker.kernels, matrix.format).dequantise;
  float* const input = worker.scratch.rows;
  float* const weights = input + matrix.columns;
  worker.team.share_each(rows * clusters.used, [&](int unit) {
    const int row = unit / clusters.used;
    const int cluster = chosen(row)[unit % clusters.used].token;
    const auto members = clusters.members.subspan(cluster * size, size);
    for (const int member : members) __builtin_prefetch(matrix.row(member));
    worker.normalise(workspace.row(head.input.source, row), head.input.norm.data(), matrix.columns,
                     input);
    for (const int member : members) {
      dequantise(matrix.row(member), matrix.columns, weights);
      float sum = 0;
#pragma omp simd reduction(+ : sum)
      for (int i = 0; i < matrix.columns; ++i) sum += weights[i] * input[i];
      workspace.row(head.output, row)[member] = sum;
    }
  });
}

}  // namespace carat::kernels::cpu
