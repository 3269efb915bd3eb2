#include "engine/model/program_builder.h"

#include <algorithm>

namespace carat {

using kernels::Buffer;

Buffer ProgramBuilder::buffer(Scratch scratch, int width) {
  const auto [entry, is_new] = slots_.try_emplace({scratch, rows_}, program_.slots.size());
  if (is_new) return program_.add_buffer(width, rows_);
  kernels::Slot& slot = program_.slots[entry->second];
  slot.width = std::max(slot.width, width);
  return {entry->second, 0, width};
}

template <typename Kind>
Buffer ProgramBuilder::append(Kind op, Scratch output, int width) {
  const Buffer result = buffer(output, width);
  op.output = result;
  // GeGLU's activations and attention's heads go only into the matmul that ends their branch.
  constexpr bool feeds_next_only =
      std::is_same_v<Kind, kernels::GeGLU> || std::is_same_v<Kind, kernels::PagedAttention>;
  program_.ops.push_back({.kind = std::move(op),
                          .rows = rows_,
                          .stage = program_.entries.back(),
                          .feeds_next_only = feeds_next_only});
  op_layers_.push_back(layer_);
  return result;
}

Buffer ProgramBuilder::gather(Scratch output, const Matrix& table, float scale,
                              std::optional<int> stand_in) {
  return append(kernels::Gather{table, scale, {}, stand_in, /*file_backed=*/true}, output,
                table.columns);
}

Buffer ProgramBuilder::matmul(Scratch output, const Input& input, std::vector<Matrix> matrices,
                              bool sensitive) {
  int width = 0;
  for (const Matrix& matrix : matrices) width += matrix.rows;
  return append(kernels::MatMul{input, std::move(matrices), {}, sensitive}, output, width);
}

Buffer ProgramBuilder::geglu(const Input& input, const Matrix& gate,
                             const std::variant<Matrix, Buffer>& factor) {
  return append(kernels::GeGLU{input, gate, factor, {}}, Scratch::expanded, gate.rows);
}

Buffer ProgramBuilder::norm_add(Scratch output, kernels::NormAdd op) {
  return append(op, output, op.source.width);
}

Buffer ProgramBuilder::moe(kernels::MoE op) {
  return append(op, Scratch::expanded, op.source.width);
}

Buffer ProgramBuilder::attention(kernels::PagedAttention op) {
  return append(op, Scratch::attended, op.queries.width);
}

Buffer ProgramBuilder::lm_head(kernels::LmHead op) {
  return append(op, Scratch::logits, op.matrix.rows);
}

void ResidualStream::operator+=(const kernels::Input& normed_branch) {
  pending_ = kernels::Residual{normed_branch.source, normed_branch.norm, 1, {}};
}

void ResidualStream::operator*=(float factor) { pending_.value().scale *= factor; }

kernels::Input ResidualStream::as_input() {
  kernels::Input input{x_, std::exchange(pending_, std::nullopt)};
  if (input.residual) x_ = input.residual->sum = builder_.buffer(swap_buffers(), x_.width);
  return input;
}

void ResidualStream::materialise() {
  const kernels::Residual residual = std::exchange(pending_, std::nullopt).value();
  x_ = builder_.norm_add(swap_buffers(), {.source = x_,
                                          .branch = residual.branch,
                                          .norm = residual.norm,
                                          .scale = residual.scale,
                                          .output = {}});
}

Scratch ResidualStream::swap_buffers() {
  scratch_ = scratch_ == Scratch::residual_even ? Scratch::residual_odd : Scratch::residual_even;
  return scratch_;
}

}  // namespace carat
