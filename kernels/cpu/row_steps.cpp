// The steps that treat each row on its own: Gather and Blend.
#include "kernels/cpu/worker.h"

namespace carat::kernels::cpu {

void run(Worker& worker, const Step& step, const Gather& gather) {
  const Matrix& table = gather.table;
  const auto dequantise = kernels_for(worker.kernels, table.format).dequantise;
  worker.team.share(worker.batch.count(step.rows), [&](int first, int end) {
    const auto token = [&](int row) { return worker.batch.rows[row].token; };
    for (int row = first; row < end; ++row) worker.tables.request(table, token(row));
    for (int row = first; row < end; ++row) {
      float* output = worker.workspace.row(gather.output, row);
      dequantise(table.row(token(row)), table.columns, output);
      worker.tables.release(table, token(row));
      worker.kernels.scale(output, gather.scale, nullptr, table.columns, output);
    }
  });
}

void run(Worker& worker, const Step& step, const Blend& blend) {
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

}  // namespace carat::kernels::cpu
