#include "cuda/weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "carat/error.h"
#include "cuda/geometry.h"
#include "cuda/launch.h"

namespace carat::cuda {

Weights::Weights(const kernels::Program& program, Arena& arena) {
  for (const kernels::Rotation& rotation : program.rotations) place(rotation.frequencies, arena);
  for (const kernels::Step& step : program.steps) {
    matrices_.emplace_back();
    std::visit([&](const auto& operation) { this->place(operation, arena); }, step.operation);
  }
}

const float* Weights::vector(kernels::Vector host) const {
  return host.empty() ? nullptr : vectors_.at({host.data(), host.size()});
}

void Weights::place(const kernels::Project& project, Arena& arena) {
  place(project.input, arena);
  for (auto first = project.matrices.begin(); first != project.matrices.end();) {
    const auto end = std::find_if(first, project.matrices.end(),
                                  [&](const auto& other) { return other.format != first->format; });
    place({first, end}, false, arena);
    first = end;
  }
}

void Weights::place(const kernels::Gate& gate, Arena& arena) {
  place(gate.input, arena);
  const auto* up = std::get_if<kernels::Matrix>(&gate.factor);
  if (up != nullptr && up->format == gate.gate.format) {
    return place(std::array{gate.gate, *up}, true, arena);
  }
  if (up != nullptr) place({up, 1}, false, arena);
  place({&gate.gate, 1}, false, arena);
}

void Weights::place(const kernels::Blend& blend, Arena& arena) { place(blend.norm, arena); }

void Weights::place(const kernels::Attend& attend, Arena& arena) {
  place(attend.query_norm, arena);
  if (attend.store) place(attend.store->key_norm, arena);
}

void Weights::place(const kernels::Head& head, Arena& arena) {
  place(head.input, arena);
  place({&head.matrix, 1}, false, arena);
}

void Weights::place(const kernels::Input& input, Arena& arena) {
  constexpr int widest = block_warps * segment_columns;
  if ((input.residual || !input.norm.empty()) && input.source.width > widest) {
    throw Error(fmt::format("the GPU kernels normalise at most {} values, and the model has {}",
                            widest, input.source.width));
  }
  if (input.residual) place(input.residual->norm, arena);
  place(input.norm, arena);
}

void Weights::place(kernels::Vector vector, Arena& arena) {
  const std::pair key{vector.data(), vector.size()};
  if (!vector.empty() && !vectors_.contains(key)) vectors_[key] = arena.take<float>(vector.size());
}

void Weights::place(std::span<const kernels::Matrix> matrices, bool interleaved, Arena& arena) {
  Tiles tiles{nullptr, 0, matrices[0].columns, matrices[0].format};
  for (const kernels::Matrix& matrix : matrices) tiles.strips += matrix.rows / strip_rows;
  tiles.data = arena.take(tiles.strips * strip_bytes(tiles));
  matrices_.back().push_back(tiles);

  constexpr int run_strips = gate_run / strip_rows;
  int first_strip = 0;
  for (const kernels::Matrix& matrix : matrices) {
    placements_.push_back({matrix, tiles, first_strip, interleaved ? run_strips : 0});
    first_strip += interleaved ? run_strips : matrix.rows / strip_rows;
  }
}

void Weights::upload(const Hardware& hardware, cudaStream_t stream) const {
  for (const auto& [host, device] : vectors_) {
    copy_to_device(device, host.first, host.second * sizeof(float), stream);
  }

  // Rows pass through a buffer that is smaller than the scratch memory allocated after it.
  std::size_t buffer_bytes = 4 << 20;
  for (const Placement& placement : placements_) {
    buffer_bytes = std::max(buffer_bytes, gate_run * placement.matrix.row_bytes());
  }
  const DeviceMemory buffer = allocate_device(buffer_bytes, "uploading weights");
  for (const auto& [matrix, tiles, first_strip, gap] : placements_) {
    const int piece = static_cast<int>(buffer_bytes / matrix.row_bytes()) / gate_run * gate_run;
    for (int row = 0; row < matrix.rows; row += piece) {
      const int rows = std::min(piece, matrix.rows - row);
      copy_to_device(buffer.get(), matrix.row(row), rows * matrix.row_bytes(), stream);
      launch_repack({.rows = buffer.get(),
                     .row_bytes = matrix.row_bytes(),
                     .strips = rows / strip_rows,
                     .to = tiles,
                     .first_strip = first_strip + row / strip_rows + row / gate_run * gap,
                     .gap = gap,
                     .for_dp4a = !hardware.tensor_cores()},
                    stream);
    }
  }
  synchronise(stream);
}

}  // namespace carat::cuda
