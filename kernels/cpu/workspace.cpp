#include "kernels/cpu/workspace.h"

#include <algorithm>

#include "kernels/cpu/operands.h"

namespace carat::kernels::cpu {
namespace {

/// The most that any op needs of each kind of scratch.
struct Needs {
  std::size_t row_floats = 0;
  std::size_t own_operand_bytes = 0;
  std::size_t shared_operand_bytes = 0;
  std::size_t head_size = 0;
  std::size_t part_floats = 0;
  std::size_t part_heads = 0;
  std::size_t assignments = 0;
  std::size_t expert_width = 0;
  std::size_t expert_hidden_width = 0;
};

void at_least(std::size_t& need, std::size_t amount) { need = std::max(need, amount); }

Needs find_needs(const Program& program, const Kernels& kernels) {
  Needs needs;
  const auto operand_bytes = [&](std::span<const Matrix* const> matrices, int rows) {
    return Operands(kernels, matrices, rows, nullptr).bytes();
  };
  for (const Op& op : program.ops) {
    const Factors factors(op);
    const int rows = program.capacity(op.rows);
    for (const Matrix* matrix : factors.all())
      at_least(needs.row_floats, prepared_together * matrix->columns);
    at_least(needs.own_operand_bytes, operand_bytes(factors.all(), 1));
    at_least(needs.shared_operand_bytes, operand_bytes(factors.all(), rows));
    if (const auto* norm_add = std::get_if<NormAdd>(&op.kind))
      at_least(needs.row_floats, norm_add->source_norm.size());
    if (const auto* experts = std::get_if<MoE>(&op.kind)) {
      const std::array expanding = {&experts->gate.first, &experts->up.first};
      const std::array contracting = {&experts->down.first};
      at_least(needs.own_operand_bytes, operand_bytes(expanding, expert_group_rows));
      at_least(needs.own_operand_bytes, operand_bytes(contracting, expert_group_rows));
      at_least(needs.assignments, rows * experts->used);
      at_least(needs.expert_width, experts->source.width);
      at_least(needs.expert_hidden_width, experts->down.first.columns);
    }
    if (const auto* attention = std::get_if<PagedAttention>(&op.kind)) {
      const Cache& cache = program.caches[attention->cache];
      const int floats = key_parts(program, cache) * max_split_rows * attention->queries.width;
      at_least(needs.row_floats, 2 * cache.head_size);
      at_least(needs.head_size, cache.head_size);
      at_least(needs.part_floats, floats);
      at_least(needs.part_heads, floats / cache.head_size);
    }
  }
  return needs;
}

}  // namespace

Factors::Factors(const Op& op) {
  if (const auto* matmul = std::get_if<MatMul>(&op.kind)) {
    for (const Matrix& matrix : matmul->matrices) matrices.at(count++) = &matrix;
  } else if (const auto* gate = std::get_if<GeGLU>(&op.kind)) {
    matrices[count++] = &gate->gate;
    if (const auto* matrix = std::get_if<Matrix>(&gate->factor)) matrices[count++] = matrix;
  } else if (const auto* head = std::get_if<LmHead>(&op.kind)) {
    matrices[count++] = &head->matrix;
  }
}

int key_parts(const Program& program, const Cache& cache) {
  // Every part costs a pass to merge. A window holds too few keys to repay more than eight.
  const int tasks = program.pools[cache.pool].window > 0 ? 8 : 32;
  return std::max(1, tasks / cache.heads);
}

Workspace::Workspace(const Program& program, const Kernels& kernels, int threads)
    : program_(program), memory_(bytes(program, kernels, threads)) {
  lay_out(kernels, threads, memory_.data());
  for (int pool = 0; pool < std::ssize(program.pools); ++pool)
    pools.emplace_back(program.page_bytes(pool));
}

std::size_t Workspace::bytes(const Program& program, const Kernels& kernels, int threads) {
  return Workspace(program).lay_out(kernels, threads, nullptr);
}

std::size_t Workspace::lay_out(const Kernels& kernels, int thread_count, std::byte* base) {
  std::size_t used = 0;
  const auto take = [&]<class T>(T*& pointer, std::size_t count) {
    constexpr std::size_t alignment = 128;
    pointer = base == nullptr ? nullptr : reinterpret_cast<T*>(base + used);
    used += (sizeof(T) * count + alignment - 1) / alignment * alignment;
  };
  const Needs needs = find_needs(program_, kernels);
  const std::size_t rows = program_.max_rows;

  for (const Slot& slot : program_.slots)
    take(slots_.emplace_back(), stride(slot) * program_.capacity(slot.rows));
  for (const Rope& rope : program_.ropes)
    take(cos_sin_.emplace_back(), rows * 2 * rope.frequencies.size());
  take(operands, needs.shared_operand_bytes);
  take(part_sums, needs.part_floats);
  take(part_softmax, needs.part_heads);
  take(candidates, program_.max_outputs * max_candidates);

  take(experts.inputs, rows * needs.expert_width);
  take(experts.assignments, needs.assignments);
  take(experts.groups, needs.assignments);
  take(experts.rows, needs.assignments);
  take(experts.hidden, needs.assignments * needs.expert_hidden_width);
  take(experts.results, needs.assignments * needs.expert_width);

  threads.resize(thread_count);
  for (ThreadScratch& scratch : threads) {
    take(scratch.rows, needs.row_floats);
    take(scratch.operands, needs.own_operand_bytes);
    take(scratch.panel, panel_bytes);
    take(scratch.factors, rows * panel_rows);
    take(scratch.queries, max_tile_queries * needs.head_size);
    take(scratch.tile, 2 * tile_keys * needs.head_size);
    take(scratch.sums, max_tile_queries * needs.head_size);
  }
  return used;
}

}  // namespace carat::kernels::cpu
