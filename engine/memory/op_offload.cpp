// Finds the batch size from which op offload pays on this machine.
#include <algorithm>
#include <bit>
#include <chrono>

#include "carat/limits.h"
#include "engine/memory/placement.h"

namespace carat {
namespace {

// With this many rows the CPU is bound by arithmetic, and the GPU still by the link.
constexpr int probe_rows = 64;
constexpr std::size_t most_probe_bytes = 32 << 20;

struct Probe {
  kernels::Matrix matrix;
  double share_used = 1;  ///< of the streamed weights, by one token
};

/// Takes the first rows of the largest streamed matrix. That of a MoE op spans all of its experts.
Probe choose_probe(const kernels::Program& program) {
  Probe probe;
  for (kernels::Op op : program.ops) {
    if (!op.streamed) continue;
    const auto* moe = std::get_if<kernels::MoE>(&op.kind);
    for (kernels::Matrix matrix : kernels::split::Operands(op).multiplied) {
      if (moe != nullptr) matrix.rows *= moe->count();
      if (matrix.bytes() > probe.matrix.bytes())
        probe = {matrix, moe != nullptr ? 1.0 * moe->used / moe->count() : 1};
    }
  }
  const auto runs =
      static_cast<int>(most_probe_bytes / probe.matrix.row_bytes() / kernels::dimension_multiple);
  probe.matrix.rows = std::min(probe.matrix.rows, std::max(runs, 1) * kernels::dimension_multiple);
  return probe;
}

/// Returns the best of three times, in seconds.
double time_matmul(const kernels::ComputeDevice& device, const kernels::Matrix& matrix) {
  kernels::Program program;
  program.max_rows = probe_rows;
  const kernels::Buffer input = program.add_buffer(matrix.columns);
  const kernels::MatMul matmul = {{input}, {matrix}, program.add_buffer(matrix.rows)};
  program.ops.push_back({.kind = matmul, .streamed = true});
  const std::unique_ptr<kernels::Backend> backend = device.make_backend(program);
  backend->write(input, 0, std::vector<float>(probe_rows * input.width, 1));

  const std::vector<kernels::Row> rows(probe_rows);
  auto best = std::chrono::steady_clock::duration::max();
  for (int i = 0; i < 3; ++i) {
    const auto start = std::chrono::steady_clock::now();
    backend->run({rows, {}}, 0);
    best = std::min(best, std::chrono::steady_clock::now() - start);
  }
  return std::chrono::duration<double>(best).count();
}

}  // namespace

int measure_op_offload_batch(const kernels::Program& program, const Machine& machine) {
  const auto [matrix, share_used] = choose_probe(program);
  const double row_seconds = time_matmul(machine.host, matrix) / probe_rows * share_used;
  const double rows = time_matmul(machine.gpu.value(), matrix) / row_seconds;
  constexpr double least_rows = 32;
  return static_cast<int>(
      std::bit_ceil(static_cast<unsigned>(std::clamp(rows, least_rows, 2.0 * limits::max_batch))));
}

}  // namespace carat
