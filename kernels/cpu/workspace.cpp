#include "kernels/cpu/workspace.h"

#include <algorithm>

namespace carat::kernels::cpu {
namespace {

/// The most that any step needs of each kind of scratch.
struct Needs {
  std::size_t row_floats = 0;
  std::size_t own_operand_bytes = 0;
  std::size_t shared_operand_bytes = 0;
  std::size_t head_size = 0;
  std::size_t part_floats = 0;
  std::size_t part_heads = 0;
};

void at_least(std::size_t& need, std::size_t amount) { need = std::max(need, amount); }

std::size_t operand_bytes(const Factors& factors, const Kernels& kernels, int rows) {
  std::size_t bytes = 0;
  for (const Matrix* matrix : factors.all())
    bytes += kernels.for_format(matrix->format).operand_bytes(matrix->columns, rows);
  return bytes;
}

Needs find_needs(const Program& program, const Kernels& kernels) {
  Needs needs;
  for (const Step& step : program.steps) {
    const Factors factors(step);
    for (const Matrix* matrix : factors.all()) at_least(needs.row_floats, matrix->columns);
    at_least(needs.own_operand_bytes, operand_bytes(factors, kernels, max_streamed_rows));
    at_least(needs.shared_operand_bytes,
             operand_bytes(factors, kernels, program.capacity(step.rows)));
    if (const auto* attend = std::get_if<Attend>(&step.operation)) {
      const Cache& cache = program.caches[attend->cache];
      const int floats = key_parts(program, cache) * max_split_rows * attend->queries.width;
      at_least(needs.row_floats, 2 * cache.head_size);
      at_least(needs.head_size, cache.head_size);
      at_least(needs.part_floats, floats);
      at_least(needs.part_heads, floats / cache.head_size);
    }
  }
  return needs;
}

}  // namespace

Factors::Factors(const Step& step) {
  if (const auto* project = std::get_if<Project>(&step.operation)) {
    for (const Matrix& matrix : project->matrices) matrices.at(count++) = &matrix;
  } else if (const auto* gate = std::get_if<Gate>(&step.operation)) {
    matrices[count++] = &gate->gate;
    if (const auto* matrix = std::get_if<Matrix>(&gate->factor)) matrices[count++] = matrix;
  } else if (const auto* head = std::get_if<Head>(&step.operation)) {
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
  for (const Rotation& rotation : program_.rotations)
    take(turns_.emplace_back(), rows * 2 * rotation.frequencies.size());
  take(operands, needs.shared_operand_bytes);
  take(part_sums, needs.part_floats);
  take(part_softmax, needs.part_heads);
  take(candidates, program_.max_wanted * max_candidates);

  threads.resize(thread_count);
  for (ThreadScratch& scratch : threads) {
    take(scratch.row, needs.row_floats);
    take(scratch.operands, needs.own_operand_bytes);
    take(scratch.panel, panel_bytes);
    take(scratch.factors, rows * panel_rows);
    take(scratch.queries, max_tile_queries * needs.head_size);
    take(scratch.sums, max_tile_queries * needs.head_size);
  }
  return used;
}

}  // namespace carat::kernels::cpu
