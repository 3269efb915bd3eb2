#include "engine/model/op_profile.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <vector>

namespace carat {
namespace {

/// Works out one op's name, bytes and FLOPs.
class OpDescriber {
 public:
  OpDescriber(const kernels::Program& program, const kernels::Batch& batch, int rows)
      : program_(program), batch_(batch), rows_(rows) {}

  void operator()(const kernels::Gather& op) {
    name = fmt::format("Gather {} {}", op.table.columns, format_name(op.table.format));
    profile.bytes = static_cast<double>(op.table.row_bytes()) * rows_;
  }

  void operator()(const kernels::MatMul& op) {
    name_matmul("MatMul", op.output.width, op.matrices.front());
    for (const kernels::Matrix& matrix : op.matrices) multiply(matrix);
  }

  void operator()(const kernels::GeGLU& op) {
    name_matmul("GeGLU", op.gate.rows, op.gate);
    multiply(op.gate);
    if (const auto* up = std::get_if<kernels::Matrix>(&op.factor)) multiply(*up);
  }

  /// The bytes are those of the experts that would be used if tokens chose among them evenly.
  void operator()(const kernels::MoE& op) {
    name_matmul("MoE", op.gate.first.rows, op.gate.first);
    for (const kernels::ExpertMatrices& matrices : {op.gate, op.up, op.down})
      multiply(matrices.first);
    profile.bytes *= op.count() * (1 - std::pow(1 - 1.0 * op.used / op.count(), rows_));
    profile.flops *= op.used;
  }

  void operator()(const kernels::NormAdd& op) { name = fmt::format("NormAdd {}", op.output.width); }

  void operator()(const kernels::PagedAttention& op) {
    const kernels::Cache& cache = program_.caches[op.cache];
    const kernels::Pool pool = program_.pools[cache.pool];
    name = fmt::format("Attention {} {}:{}x{} {}", pool.window > 0 ? "sliding" : "global",
                       op.queries.width / cache.head_size, cache.heads, cache.head_size,
                       format_name(cache.format));
    // A sequence's rows share its keys, so each key counts once.
    std::vector<int> most_keys(batch_.sequences.size());
    std::vector<int> sequence_rows(batch_.sequences.size());
    for (const kernels::Row& row : batch_.rows.first(rows_)) {
      const int hidden = pool.window > 0 ? std::max(row.position + 1 - pool.window, 0) : 0;
      const int keys = row.last_visible_in(pool) + 1 - hidden;
      profile.flops += 4.0 * keys * op.queries.width;
      const int new_keys = hidden > 0 ? sequence_rows[row.sequence]++ : 0;
      most_keys[row.sequence] = std::max(most_keys[row.sequence], keys + new_keys);
    }
    for (const int keys : most_keys)
      profile.bytes += static_cast<double>(cache.token_bytes()) * cache.heads * keys;
  }

  void operator()(const kernels::LmHead& op) {
    name_matmul("LmHead", op.matrix.rows, op.matrix);
    multiply(op.matrix);
  }

  std::string name;
  OpProfile profile;

 private:
  static std::string_view format_name(kernels::Format format) {
    return kernels::format_info(format).name;
  }

  void name_matmul(std::string_view kind, int outputs, const kernels::Matrix& matrix) {
    name = fmt::format("{} {}x{} {}", kind, outputs, matrix.columns, format_name(matrix.format));
    profile.is_quantised = kernels::format_info(matrix.format).quantised();
  }

  void multiply(const kernels::Matrix& matrix) {
    profile.bytes += rows_ > 0 ? static_cast<double>(matrix.bytes()) : 0;
    profile.flops += 2.0 * rows_ * matrix.rows * matrix.columns;
  }

  const kernels::Program& program_;
  const kernels::Batch& batch_;
  int rows_;
};

}  // namespace

kernels::OnOpTimed make_profiler(const LoadOptions& options, Device device) {
  if (!options.on_op) return {};
  return [on_op = options.on_op, device](const kernels::Program& program, const kernels::Op& op,
                                         const kernels::Batch& batch, double seconds) {
    OpDescriber describer(program, batch, batch.count(op.rows));
    std::visit(describer, op.kind);
    OpProfile& profile = describer.profile;
    profile.name = describer.name;
    profile.device = device;
    profile.seconds = seconds;
    on_op(profile);
  };
}

}  // namespace carat
