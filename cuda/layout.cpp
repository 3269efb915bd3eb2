#include "cuda/layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "carat/error.h"
#include "cuda/geometry.h"
#include "cuda/tune.h"
#include "cuda/workspace.h"

namespace carat::cuda {
namespace {

int most_block_rows(const ProductTask& task, const Hardware& hardware) {
  if (task.rows <= 8 || !is_quantised(task.weights.format)) return 8;
  return task.rows <= 16 || !hardware.tensor_cores() ? 16 : 32;
}

/// A block must finish whole runs of 32 outputs if it gates or quantises them.
int strip_multiple(const Finish& finish) {
  constexpr int run_strips = gate_run / strip_rows;
  if (finish.epilogue == Epilogue::gate_pair) return 2 * run_strips;
  return finish.output.operand.form == Form::none ? 1 : run_strips;
}

int staged_bytes(const ProductTask& task) {
  return product_sums_bytes(task.block_rows) + std::min(task.block_rows, task.rows) * task.operand.row_bytes;
}

bool can_stage(const ProductTask& task, const Hardware& hardware) {
  // Past this the L1 cache, which shares the memory, is too small for the weights in flight.
  constexpr int most = 120 << 10;
  const int reserved = hardware.family == Family::resident ? 32 << 10 : 0;  // for the list of tasks
  return staged_bytes(task) <= std::min(most, hardware.shared_bytes - reserved);
}

}  // namespace

void spread_product(ProductTask& task, const Hardware& hardware) {
  const int strips = task.weights.strips;
  task.block_rows = most_block_rows(task, hardware);

  // Fewest rounds first, then equal rounds, and the warps left over split the columns.
  const int blocks = std::max(1, hardware.multiprocessors / divide_up(task.rows, task.block_rows));
  const int rounds = divide_up(strips, blocks * block_warps);
  task.round_strips = round_up(divide_up(strips, blocks * rounds), strip_multiple(task.finish));
  const int chunks = chunk_count(task.weights.columns);
  task.way_shift = std::bit_width(static_cast<unsigned>(std::min(block_warps / task.round_strips, 2 * chunks - 1))) - 1;
  task.way_tiles = divide_up(chunks, 1 << task.way_shift);

  // The kernels for few rows read only shared memory, so rows that do not fit go to other blocks.
  if (task.block_rows == 8 && is_quantised(task.weights.format)) {
    while (task.block_rows > 1 && !can_stage(task, hardware)) task.block_rows /= 2;
    if (!can_stage(task, hardware)) {
      throw Error(fmt::format("a matrix of {} columns is too wide for this GPU", task.weights.columns));
    }
  }
  task.feed = can_stage(task, hardware) ? Feed::staged : Feed::direct;
  task.row_groups = divide_up(task.rows, task.block_rows);

  // With many row groups a block for each round balances best; neighbours then share weights in L2.
  const int units = divide_up(strips, task.round_strips);
  const int group_blocks = task.row_groups > 4 ? units : std::min(units, blocks);
  task.round_stride = group_blocks * task.round_strips;
  task.blocks = group_blocks * task.row_groups;
}

bool should_fuse(const ProductTask& task) {
  // A separate task costs about as much as two rounds of preparing.
  return is_quantised(task.weights.format) && task.block_rows <= 8 && task.row_groups == 1 &&
         task.rows <= tune("FUSE_ROUNDS", 2) * round_rows(task.weights.columns);
}

void spread_attention(AttendTask& task, int keys, bool in_runs, const Hardware& hardware) {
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
    for (int query_tiles = hardware.tensor_cores() ? tune("QT", 8) : 1; query_tiles > 0; query_tiles /= 2) {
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
  task.partials.splits = keys <= pass_keys ? 1 : std::min(task.partials.max_splits, divide_up(keys, smallest_split));
  task.blocks *= task.partials.splits;
  const std::size_t cache_bytes = std::size_t{4} * task.rows * task.cache.heads * task.cache.head_size * keys;
  task.prefetches = cache_bytes <= static_cast<std::size_t>(hardware.l2_bytes) / tune("KV_SHARE", 4);
}

int shared_bytes(const ProductTask& task) {
  return task.feed == Feed::direct ? product_sums_bytes(task.block_rows) : staged_bytes(task);
}

int shared_bytes(const AttendTask& task, const Hardware& hardware) {
  return attention_shared_bytes(task.query_tiles, task.cache.head_size, hardware.tensor_cores() ? 2 : 4);
}

}  // namespace carat::cuda
