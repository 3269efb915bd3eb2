#include "engine/model/program_builder.h"

#include <algorithm>

namespace carat {

using kernels::Buffer;

Buffer ProgramBuilder::buffer(Place place, int width) {
  const auto [entry, is_new] = slots_.try_emplace({place, rows_}, program_.slots.size());
  if (is_new) return program_.add_buffer(width, rows_);
  kernels::Slot& slot = program_.slots[entry->second];
  slot.width = std::max(slot.width, width);
  return {entry->second, 0, width};
}

template <typename Operation>
Buffer ProgramBuilder::append(Operation operation, Place place, int width) {
  const Buffer output = buffer(place, width);
  operation.output = output;
  program_.ops.push_back({std::move(operation), rows_, program_.entries.back()});
  sides_.push_back(side_);
  return output;
}

Buffer ProgramBuilder::gather(Place place, const Matrix& table, float scale,
                              std::optional<int> stand_in) {
  return append(kernels::Gather{table, scale, {}, stand_in}, place, table.columns);
}

Buffer ProgramBuilder::project(Place place, const Input& input, std::vector<Matrix> matrices,
                               bool sensitive) {
  int width = 0;
  for (const Matrix& matrix : matrices) width += matrix.rows;
  return append(kernels::MatMul{input, std::move(matrices), {}, sensitive}, place, width);
}

Buffer ProgramBuilder::gate(const Input& input, const Matrix& gate,
                            const std::variant<Matrix, Buffer>& factor) {
  return append(kernels::GeGLU{input, gate, factor, {}}, Place::expanded, gate.rows);
}

Buffer ProgramBuilder::blend(Place place, kernels::NormAdd step) {
  return append(step, place, step.source.width);
}

Buffer ProgramBuilder::experts(kernels::MoE step) {
  return append(step, Place::expanded, step.source.width);
}

Buffer ProgramBuilder::attend(kernels::PagedAttention step) {
  return append(step, Place::attended, step.queries.width);
}

Buffer ProgramBuilder::head(kernels::LmHead step) {
  return append(step, Place::logits, step.matrix.rows);
}

void ResidualStream::add_normed(Buffer branch, kernels::Vector weights) {
  pending_ = kernels::Residual{branch, weights, 1, {}};
}

void ResidualStream::scale(float factor) { pending_.value().scale *= factor; }

kernels::Input ResidualStream::read(kernels::Vector weights) {
  kernels::Input input{x_, std::exchange(pending_, std::nullopt), weights};
  if (input.residual) {
    place_ = place_ == Place::residual_even ? Place::residual_odd : Place::residual_even;
    x_ = input.residual->sum = builder_.buffer(place_, x_.width);
  }
  return input;
}

}  // namespace carat
