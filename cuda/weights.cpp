#include "cuda/weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "carat/error.h"
#include "cuda/geometry.h"

namespace carat::cuda {

DeviceWeights::DeviceWeights(const kernels::Program& program, Arena& arena) {
  for (const kernels::Rope& rope : program.ropes) place(rope.frequencies, arena);
  for (const kernels::Op& op : program.ops) {
    matrices_.emplace_back();
    first_streamed_.push_back(static_cast<int>(streamed_.size()));
    is_streamed_ = op.streamed;
    std::visit([&](const auto& kind) { this->place(kind, arena); }, op.kind);
  }
  place_streamed(program, arena);
}

/// The ring holds any two neighbours, so that one can arrive while the other is multiplied.
void DeviceWeights::place_streamed(const kernels::Program& program, Arena& arena) {
  for (std::size_t i = 0; i < streamed_.size(); ++i)
    ring_bytes_ =
        std::max(ring_bytes_, streamed_[i].bytes() + (i > 0 ? streamed_[i - 1].bytes() : 0));
  std::byte* const ring = arena.take(ring_bytes_);
  if (ring == nullptr) return;

  std::size_t offset = 0;
  auto source = streamed_.begin();
  for (std::size_t op = 0; op < matrices_.size(); ++op) {
    if (!program.ops[op].streamed) continue;
    for (Tiles& tiles : matrices_[op]) {
      if (offset + source->bytes() > ring_bytes_) offset = 0;
      source->tiles.data = tiles.data = ring + offset;
      offset += source++->bytes();
    }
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
  MatrixSource source = {{stacks.begin(), stacks.end()}, count, interleaved, tiles};
  if (!is_streamed_) source.tiles.data = arena.take(source.bytes());
  matrices_.back().push_back(source.tiles);
  (is_streamed_ ? streamed_ : resident_).push_back(std::move(source));
}

std::size_t DeviceWeights::piece_bytes() const {
  std::size_t bytes = 0;
  for (const auto* sources : {&resident_, &streamed_}) {
    for (const MatrixSource& source : *sources) bytes = std::max(bytes, source.piece_bytes());
  }
  return bytes;
}

void DeviceWeights::upload(Uploader& uploader) const {
  for (const auto& [host, device] : vectors_)
    copy_to_device(device, host.first, host.second * sizeof(float), uploader.stream());
  for (const MatrixSource& source : resident_) uploader.upload(source);
  synchronise(uploader.stream());
}

}  // namespace carat::cuda
