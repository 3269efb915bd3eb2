#include "kernels/cpu/residency.h"

#include <algorithm>
#include <map>

#include "kernels/cpu/system.h"
#include "kernels/cpu/workspace.h"

namespace carat::kernels::cpu {
namespace {

std::map<const std::byte*, std::size_t> multiplied_sizes(const Program& program) {
  std::map<const std::byte*, std::size_t> sizes;
  for (const Op& op : program.ops) {
    const Factors factors(op);
    for (const Matrix* matrix : factors.all()) sizes[matrix->data] = matrix->bytes();
    if (const auto* experts = std::get_if<MoE>(&op.kind)) {
      for (const ExpertMatrices& matrices : {experts->gate, experts->up, experts->down})
        sizes[matrices.first.data] = matrices.first.bytes() * experts->count();
    }
  }
  return sizes;
}

std::span<const std::byte> bytes_of(const Matrix& table) { return {table.data, table.bytes()}; }

std::span<const std::byte> bytes_of(const Matrix& table, int row) {
  return {table.row(row), table.row_bytes()};
}

}  // namespace

std::size_t multiplied_bytes(const Program& program) {
  std::size_t total = 0;
  for (const auto& [address, bytes] : multiplied_sizes(program)) total += bytes;
  return total;
}

SparseTables::SparseTables(const Program& program) {
  const auto multiplied = multiplied_sizes(program);
  for (const Op& op : program.ops) {
    const auto* gather = std::get_if<Gather>(&op.kind);
    if (gather == nullptr || !gather->file_backed || multiplied.contains(gather->table.data))
      continue;
    read_no_more_than_touched(bytes_of(gather->table));
    tables_.push_back(gather->table.data);
  }
}

void SparseTables::request(const Matrix& table, int row) const {
  if (holds(table)) read_soon(bytes_of(table, row));
}

void SparseTables::release(const Matrix& table, int row) const {
  if (holds(table)) unmap_around(bytes_of(table, row), bytes_of(table));
}

bool SparseTables::holds(const Matrix& table) const {
  return std::ranges::find(tables_, table.data) != tables_.end();
}

}  // namespace carat::kernels::cpu
