#include "cuda/weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "carat/error.h"
#include "cuda/geometry.h"
#include "cuda/launch.h"

namespace carat::cuda {

DeviceWeights::DeviceWeights(const kernels::Program& program, Arena& arena) {
  for (const kernels::Rope& rope : program.ropes) place(rope.frequencies, arena);
  for (const kernels::Op& op : program.ops) {
    matrices_.emplace_back();
    std::visit([&](const auto& kind) { this->place(kind, arena); }, op.kind);
  }
}

const float* DeviceWeights::vector(kernels::Vector host) const {
  return host.empty() ? nullptr : vectors_.at({host.data(), host.size()});
}

void DeviceWeights::place(const kernels::MatMul& matmul, Arena& arena) {
  place(matmul.input, arena);
  // Float weights are multiplied by unquantised activations.
  const auto format_of = [&](const kernels::Matrix& matrix) {
    return matmul.sensitive && is_quantised(matrix.format) ? Format::f16 : matrix.format;
  };
  for (auto next = matmul.matrices.begin(); next != matmul.matrices.end();) {
    const Format format = format_of(*next);
    std::vector<Stack> stacks;
    while (next != matmul.matrices.end() && format_of(*next) == format) stacks.push_back({*next++});
    place(stacks, format, 1, false, arena);
  }
}

void DeviceWeights::place(const kernels::GeGLU& gate, Arena& arena) {
  place(gate.input, arena);
  const auto* up = std::get_if<kernels::Matrix>(&gate.factor);
  const Stack ups{up != nullptr ? *up : kernels::Matrix()};
  place_gate({gate.gate}, up != nullptr ? &ups : nullptr, 1, arena);
}

void DeviceWeights::place(const kernels::MoE& experts, Arena& arena) {
  place(kernels::Input{experts.source, {}, experts.norm}, arena);
  place(experts.scales, arena);
  place_gate(experts.gate, &experts.up, experts.count(), arena);
  place({&experts.down, 1}, experts.down.first.format, experts.count(), false, arena);
}

void DeviceWeights::place_gate(const Stack& gate, const Stack* up, int count, Arena& arena) {
  if (up != nullptr && up->first.format == gate.first.format)
    return place(std::array{gate, *up}, gate.first.format, count, true, arena);
  if (up != nullptr) place({up, 1}, up->first.format, count, false, arena);
  place({&gate, 1}, gate.first.format, count, false, arena);
}

void DeviceWeights::place(const kernels::NormAdd& norm_add, Arena& arena) {
  place(norm_add.source_norm, arena);
  place(norm_add.norm, arena);
}

void DeviceWeights::place(const kernels::PagedAttention& attention, Arena& arena) {
  place(attention.query_norm, arena);
  if (attention.store) place(attention.store->key_norm, arena);
}

void DeviceWeights::place(const kernels::LmHead& head, Arena& arena) {
  place(head.input, arena);
  place(std::array{Stack{head.matrix}}, head.matrix.format, 1, false, arena);
}

void DeviceWeights::place(const kernels::Input& input, Arena& arena) {
  constexpr int widest = block_warps * segment_columns;
  if ((input.residual || !input.norm.empty()) && input.source.width > widest) {
    throw Error(fmt::format("the GPU kernels normalise at most {} values, and the model has {}",
                            widest, input.source.width));
  }
  if (input.residual) place(input.residual->norm, arena);
  place(input.norm, arena);
}

void DeviceWeights::place(kernels::Vector vector, Arena& arena) {
  const std::pair key{vector.data(), vector.size()};
  if (!vector.empty() && !vectors_.contains(key)) vectors_[key] = arena.take<float>(vector.size());
}

void DeviceWeights::place(std::span<const Stack> stacks, Format format, int count, bool interleaved,
                          Arena& arena) {
  Tiles tiles{nullptr, 0, stacks[0].first.columns, format};
  for (const Stack& stack : stacks) tiles.strips += stack.first.rows / strip_rows;
  tiles.data = arena.take(count * tiles.strips * strip_bytes(tiles));
  matrices_.back().push_back(tiles);

  constexpr int run_strips = gate_run / strip_rows;
  int first_strip = 0;
  for (const Stack& stack : stacks) {
    uploads_.push_back({stack, count, tiles, first_strip, interleaved ? run_strips : 0});
    first_strip += interleaved ? run_strips : stack.first.rows / strip_rows;
  }
}

void DeviceWeights::upload(const Hardware& hardware, cudaStream_t stream) const {
  for (const auto& [host, device] : vectors_) {
    copy_to_device(device, host.first, host.second * sizeof(float), stream);
  }

  // Rows pass through a buffer that is smaller than the scratch memory allocated after it.
  std::size_t buffer_bytes = 4 << 20;
  for (const Upload& upload : uploads_) {
    buffer_bytes = std::max(buffer_bytes, gate_run * upload.passing_bytes());
  }
  const DeviceMemory buffer = allocate_device(buffer_bytes, "uploading weights");
  const auto copy = [&](const kernels::Matrix& matrix, const Upload& to, int first_strip) {
    const int piece = static_cast<int>(buffer_bytes / to.passing_bytes()) / gate_run * gate_run;
    for (int row = 0; row < matrix.rows; row += piece) {
      const int rows = std::min(piece, matrix.rows - row);
      kernels::Matrix copy{matrix.format, rows, matrix.columns, buffer.get()};
      copy_to_device(buffer.get(), matrix.row(row), copy.bytes(), stream);
      if (to.widened_bytes() > 0) {
        std::byte* const widened = buffer.get() + copy.bytes();
        launch_widen(copy, widened, stream);
        copy = {Format::f16, rows, matrix.columns, widened};
      }
      launch_repack({.rows = copy.data,
                     .row_bytes = copy.row_bytes(),
                     .strips = rows / strip_rows,
                     .to = to.tiles,
                     .first_strip = first_strip + row / strip_rows + row / gate_run * to.gap,
                     .gap = to.gap,
                     .for_dp4a = !hardware.tensor_cores()},
                    stream);
    }
  };
  for (const Upload& upload : uploads_) {
    for (int i = 0; i < upload.count; ++i)
      copy(upload.stack[i], upload, upload.first_strip + i * upload.tiles.strips);
  }
  synchronise(stream);
}

}  // namespace carat::cuda
