#include "cuda/layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "carat/error.h"
#include "cuda/geometry.h"

#include "cuda/workspace.h"

namespace carat::cuda {
namespace {

int most_block_rows(Format format, int rows, const Hardware& hardware) {
  if (rows <= 8 || !is_quantised(format)) return 8;
  return rows <= 16 || !hardware.tensor_cores() ? 16 : 32;
}

/// A block must finish whole runs of 32 outputs if it gates or quantises them.
int strip_multiple(const Epilogue& epilogue) {
  constexpr int run_strips = gate_run / strip_rows;
  if (epilogue.kind == EpilogueKind::gate_pair) return 2 * run_strips;
  return epilogue.output.operand.form == Form::none ? 1 : run_strips;
}

int staged_bytes(const MatMulTask& task) {
  return matmul_sums_bytes(task.block_rows) +
         std::min(task.block_rows, task.rows) * task.operand.row_bytes;
}

bool can_stage(const MatMulTask& task, const Hardware& hardware) {
  // Past this the L1 cache, which shares the memory, is too small for the weights in flight.
  const int most = (task.block_rows <= 8 ? 120 : 160) << 10;
  // The persistent kernel also keeps its list of tasks there.
  const int reserved = hardware.family == Family::persistent && task.block_rows <= 8 ? 32 << 10 : 0;
  return staged_bytes(task) <= std::min(most, hardware.shared_bytes - reserved);
}

bool must_stage(const MatMulTask& task) {
  return task.block_rows <= 8 && is_quantised(task.weights.format);
}

/// Fewest rounds first, then equal rounds, and the warps left over split the columns. Returns the
/// blocks that each of `sharers` groups of rows may have.
int deal_strips(MatMulTask& task, int sharers, const Hardware& hardware) {
  const int strips = task.weights.strips;
  const int blocks = std::max(1, hardware.multiprocessors / sharers);
  const int rounds = divide_up(strips, blocks * block_warps);
  task.round_strips = round_up(divide_up(strips, blocks * rounds), strip_multiple(task.epilogue));
  const int chunks = chunk_count(task.weights.columns);
  const unsigned ways = std::min(block_warps / task.round_strips, 2 * chunks - 1);
  task.way_shift = static_cast<int>(std::bit_width(ways)) - 1;
  task.way_tiles = divide_up(chunks, 1 << task.way_shift);
  return blocks;
}

void count_blocks(MatMulTask& task, int row_groups, int blocks, const Hardware& hardware) {
  task.feed = can_stage(task, hardware) ? Feed::staged : Feed::direct;
  if (task.feed == Feed::direct && must_stage(task))
    throw Error(
        fmt::format("a matrix of {} columns is too wide for this GPU", task.weights.columns));
  // With many row groups a block for each round balances best; neighbours then share weights in L2.
  const int units = divide_up(task.weights.strips, task.round_strips);
  const int group_blocks = row_groups > 4 ? units : std::min(units, blocks);
  task.row_groups = row_groups;
  task.round_stride = group_blocks * task.round_strips;
  task.blocks = group_blocks * row_groups;
}

}  // namespace

void spread_matmul(MatMulTask& task, const Hardware& hardware) {
  task.block_rows = most_block_rows(task.weights.format, task.rows, hardware);
  const int blocks = deal_strips(task, divide_up(task.rows, task.block_rows), hardware);
  // The kernels for few rows read only shared memory, so rows that do not fit go to other blocks.
  while (must_stage(task) && task.block_rows > 1 && !can_stage(task, hardware))
    task.block_rows /= 2;
  count_blocks(task, divide_up(task.rows, task.block_rows), blocks, hardware);
}

int expert_group_rows(const kernels::MoE& experts, int rows, const Hardware& hardware) {
  int size = 32;
  for (const kernels::ExpertMatrices* stack : {&experts.gate, &experts.up, &experts.down}) {
    const int typical = divide_up(rows * experts.used, experts.count());
    size = std::min(size, most_block_rows(stack->first.format, typical, hardware));
  }
  return size;
}

void spread_matmul(MatMulTask& task, const kernels::MoE& experts, const Hardware& hardware) {
  task.block_rows = expert_group_rows(experts, task.rows, hardware);
  const int groups = experts.max_groups(task.rows, task.block_rows);
  // A few rows split their sums as one row does.
  const int sharers = task.rows <= kernels::max_exact_rows ? experts.used : groups;
  count_blocks(task, groups, deal_strips(task, sharers, hardware), hardware);
}

bool should_fuse(const MatMulTask& task) {
  // A separate task costs about as much as two rounds of preparing.
  return is_quantised(task.weights.format) && task.block_rows <= 8 && task.row_groups == 1 &&
         task.rows <= 2 * round_rows(task.weights.columns);
}

void spread_attention(AttentionTask& task, int keys, bool in_runs, const Hardware& hardware) {
  const int ratio = task.heads / task.cache.heads;
  const auto shape_as = [&](int query_tiles, bool shares_keys) {
    task.query_tiles = query_tiles;
    task.group = std::min(ratio, 8 * query_tiles);
    task.tokens = shares_keys ? std::min(32, 8 * query_tiles / task.group) : 1;
    task.blocks = divide_up(task.rows, task.tokens) * (task.heads / task.group);
  };

  // The more rows share a pass over the keys the better, while that keeps the card busy.
  task.partials.splits = task.partials.max_splits = 1;
  if (in_runs && task.rows > kernels::max_exact_rows) {
    for (int query_tiles = hardware.tensor_cores() ? 8 : 1; query_tiles > 0; query_tiles /= 2) {
      shape_as(query_tiles, true);
      if (shared_bytes(task, hardware) <= hardware.shared_bytes &&
          3 * task.blocks >= 2 * hardware.multiprocessors) {
        return;
      }
    }
  }

  shape_as(1, false);
  const int sharers = task.rows <= kernels::max_exact_rows ? task.heads / task.group : task.blocks;
  task.partials.max_splits = std::max(1, attention_blocks(hardware) / sharers);
  task.partials.splits =
      keys <= pass_keys ? 1 : std::min(task.partials.max_splits, divide_up(keys, smallest_split));
  task.blocks *= task.partials.splits;
  const std::size_t cache_bytes =
      std::size_t{4} * task.rows * task.cache.heads * task.cache.head_size * keys;
  task.prefetches = cache_bytes <= static_cast<std::size_t>(hardware.l2_bytes) / 4;
}

int shared_bytes(const MatMulTask& task) {
  return task.feed == Feed::direct ? matmul_sums_bytes(task.block_rows) : staged_bytes(task);
}

int shared_bytes(const AttentionTask& task, const Hardware& hardware) {
  return attention_shared_bytes(task.query_tiles, task.cache.head_size,
                                hardware.tensor_cores() ? 2 : 4);
}

}  // namespace carat::cuda
