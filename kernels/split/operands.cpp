#include "kernels/split/operands.h"

namespace carat::kernels::split {
namespace {

void add(Operands& operands, Input& input) {
  operands.read.push_back(&input.source);
  if (!input.residual) return;
  operands.read.push_back(&input.residual->branch);
  operands.written.push_back(&input.residual->sum);
}

void add(Operands&, Gather&) {}

void add(Operands& operands, MatMul& project) {
  add(operands, project.input);
  operands.multiplied = project.matrices;
}

void add(Operands& operands, GeGLU& gate) {
  add(operands, gate.input);
  operands.multiplied = {gate.gate};
  if (auto* factor = std::get_if<Buffer>(&gate.factor)) {
    operands.read.push_back(factor);
  } else {
    operands.multiplied.push_back(std::get<Matrix>(gate.factor));
  }
}

void add(Operands& operands, MoE& experts) {
  operands.read = {&experts.source, &experts.scores};
  operands.multiplied = {experts.gate.first, experts.up.first, experts.down.first};
}

void add(Operands& operands, NormAdd& blend) { operands.read = {&blend.source, &blend.branch}; }

void add(Operands& operands, PagedAttention& attend) {
  operands.read = {&attend.queries};
  if (!attend.store) return;
  operands.read.push_back(&attend.store->keys);
  operands.read.push_back(&attend.store->values);
}

void add(Operands& operands, LmHead& head) {
  add(operands, head.input);
  if (head.clusters) operands.read.push_back(&head.clusters->scores);
  operands.multiplied = {head.matrix};
}

}  // namespace

Operands::Operands(Op& step) {
  std::visit(
      [this](auto& operation) {
        add(*this, operation);
        written.push_back(&operation.output);
      },
      step.kind);
}

}  // namespace carat::kernels::split
