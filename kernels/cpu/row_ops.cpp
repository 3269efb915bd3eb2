// The ops that treat each row on its own: Gather, NormAdd, and an LmHead with clusters.
#include <limits>

#include "kernels/cpu/batch_thread.h"
#include "kernels/cpu/top_k.h"

namespace carat::kernels::cpu {

void run(BatchThread& thread, const Op& op, const Gather& gather) {
  const Matrix& table = gather.table;
  const auto dequantise = kernels_for(thread.kernels, table.format).dequantise;
  thread.pool.parallel_ranges(thread.batch.count(op.rows), [&](int first, int end) {
    const auto token = [&](int row) {
      const int own = thread.batch.rows[row].token;
      return own >= 0 ? own : gather.stand_in.value_or(own);
    };
    for (int row = first; row < end; ++row) {
      if (token(row) >= 0) thread.tables.request(table, token(row));
    }
    for (int row = first; row < end; ++row) {
      if (token(row) < 0) continue;
      float* output = thread.workspace.row(gather.output, row);
      dequantise(table.row(token(row)), table.columns, output);
      thread.tables.release(table, token(row));
      thread.kernels.scale(output, gather.scale, nullptr, table.columns, output);
    }
  });
}

void run(BatchThread& thread, const Op& op, const NormAdd& norm_add) {
  const Workspace& workspace = thread.workspace;
  const int size = static_cast<int>(norm_add.norm.size());
  thread.pool.parallel_for(thread.batch.count(op.rows), [&](int row) {
    for (int column = 0; column < norm_add.output.width; column += size) {
      float* output = workspace.row(norm_add.output, row) + column;
      thread.normalise(workspace.row(norm_add.branch, row) + column, norm_add.norm.data(), size,
                       output, norm_add.branch_scale);
      const float* source = workspace.row(norm_add.source, row) + column;
      if (!norm_add.source_norm.empty()) {
        thread.normalise(source, norm_add.source_norm.data(), size, thread.scratch.rows);
        source = thread.scratch.rows;
      }
      thread.kernels.add(output, 1, source, norm_add.scale, size, output);
    }
  });
}

void multiply_clusters(BatchThread& thread, const LmHead& head, const Clusters& clusters) {
  const Workspace& workspace = thread.workspace;
  const Matrix& matrix = head.matrix;
  const int rows = thread.batch.num_outputs;
  const auto chosen = [&](int row) {
    return std::span(workspace.candidates + row * max_candidates, clusters.used);
  };
  thread.pool.parallel_for(rows, [&](int row) {
    const std::span scores(workspace.row(clusters.scores, row), clusters.scores.width);
    select_candidates(thread.kernels, scores, 0, chosen(row));
    std::fill_n(workspace.row(head.output, row), matrix.rows,
                -std::numeric_limits<float>::infinity());
  });

  const std::size_t size = clusters.members.size() / clusters.scores.width;
  const auto dequantise = kernels_for(thread.kernels, matrix.format).dequantise;
  float* const input = thread.scratch.rows;
  float* const weights = input + matrix.columns;
  thread.pool.parallel_for(rows * clusters.used, [&](int unit) {
    const int row = unit / clusters.used;
    const int cluster = chosen(row)[unit % clusters.used].token;
    const auto members = clusters.members.subspan(cluster * size, size);
    for (const int member : members) __builtin_prefetch(matrix.row(member));
    thread.normalise(workspace.row(head.input.source, row), head.input.norm.data(), matrix.columns,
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
