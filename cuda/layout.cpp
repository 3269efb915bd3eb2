#include "cuda/layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <limits>

#include "carat/error.h"
#include "cuda/geometry.h"

#include "cuda/workspace.h"

namespace carat::cuda {
namespace {

int most_block_rows(Format format, int rows, const Hardware& hardware) {
  return rows > 8 && is_quantised(format) && hardware.tensor_cores() ? 16 : 8;
}

/// How many queries a block of prefill attention takes.
int block_queries(int head_size) { return 16 * prefill_attention_warps * panel_width / head_size; }

void count_blocks(TiledMatMulTask& task, int row_groups, int splits) {
  task.row_groups = row_groups;
  task.split_chunks = divide_up(chunk_count(task.weights.columns), splits);
  task.splits = divide_up(chunk_count(task.weights.columns), task.split_chunks);
  task.blocks = row_groups * divide_up(task.weights.strips, tiled_strips) * task.splits;
}

/// Estimates a tiled matmul's time, in units of what a block takes for one chunk.
double estimate_time(const TiledMatMulTask& task, const Hardware& hardware) {
  constexpr double start_and_end = 1.5;
  constexpr double least_blocks = 1.7;  // a block that is alone cannot keep a multiprocessor busy
  const double extra_task = hardware.tensor_cores() ? 5 : 1.7;
  const double blocks =
      std::max<double>(divide_up(task.blocks, hardware.multiprocessors), least_blocks);
  return blocks * (task.split_chunks + start_and_end) + (task.splits > 1 ? extra_task + blocks : 0);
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

bool is_tiled(const Tiles& weights, int rows, const Hardware& hardware) {
  // The tiled matmul is twice as fast, but it takes some 5 microseconds longer to start and to end.
  const double least_work = hardware.tensor_cores() ? 20e6 : 2e6;
  const double work = 2.0 * rows * weights.strips * strip_rows * weights.columns;
  return is_quantised(weights.format) && rows > most_block_rows(weights.format, rows, hardware) &&
         work > least_work * hardware.multiprocessors;
}

void spread_matmul(TiledMatMulTask& task, const Hardware& hardware) {
  const int row_groups = divide_up(task.rows, tiled_tokens);
  const std::size_t split_floats = std::size_t{strip_rows} * task.weights.strips * task.rows;
  const int most_splits = std::min<std::size_t>(chunk_count(task.weights.columns),
                                                partial_floats(hardware) / split_floats);
  count_blocks(task, row_groups, 1);
  TiledMatMulTask other = task;
  for (int splits = 2; splits <= most_splits; ++splits) {
    count_blocks(other, row_groups, splits);
    if (estimate_time(other, hardware) < estimate_time(task, hardware)) task = other;
  }
}

int expert_group_rows(const kernels::MoE& experts, int rows) {
  // Half of the experts get more rows than is typical, so tiles pay sooner than in a dense layer.
  const bool has_many = rows * experts.used > 8 * experts.count();
  const bool are_quantised = is_quantised(experts.gate.first.format) &&
                             is_quantised(experts.up.first.format) &&
                             is_quantised(experts.down.first.format);
  return has_many && are_quantised && rows > kernels::max_exact_rows ? tiled_tokens : 8;
}

void spread_matmul(TiledMatMulTask& task, const kernels::MoE& experts) {
  count_blocks(task, experts.max_groups(task.rows, tiled_tokens), 1);
}

void spread_matmul(MatMulTask& task, const kernels::MoE& experts, const Hardware& hardware) {
  task.block_rows = expert_group_rows(experts, task.rows);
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
  task.group = std::min(task.heads / task.cache.heads, 8);
  const auto take_tokens = [&](int tokens) {
    task.tokens = tokens;
    task.blocks = divide_up(task.rows, tokens) * (task.heads / task.group);
  };

  // Rows share a pass over the keys if that still keeps the card busy.
  task.partials.splits = task.partials.max_splits = 1;
  if (in_runs && task.rows > kernels::max_exact_rows) {
    take_tokens(8 / task.group);
    if (3 * task.blocks >= 2 * hardware.multiprocessors) return;
  }

  take_tokens(1);
  const int sharers = task.rows <= kernels::max_exact_rows ? task.heads / task.group : task.blocks;
  task.partials.max_splits = std::max(1, attention_blocks(hardware) / sharers);
  task.partials.splits =
      keys <= pass_keys ? 1 : std::min(task.partials.max_splits, divide_up(keys, smallest_split));
  task.blocks *= task.partials.splits;
  const std::size_t cache_bytes =
      std::size_t{task.cache.token_bytes} * task.rows * task.cache.heads * keys;
  task.prefetches = cache_bytes <= static_cast<std::size_t>(hardware.l2_bytes) / 4;
}

bool is_prefill(const AttentionTask& task, int num_outputs, const Hardware& hardware) {
  const int blocks = task.rows * task.heads / block_queries(task.cache.head_size);
  // Without tensor cores, the prefill kernel is the faster one only if it fills the card.
  const double least_blocks = hardware.tensor_cores() ? 0.4 : 0.9;
  return task.rows > std::max(num_outputs, kernels::max_exact_rows) &&
         blocks >= least_blocks * hardware.multiprocessors;
}

PrefillAttentionTask spread_prefill(const AttentionTask& task, int num_outputs) {
  const int group = task.heads / task.cache.heads;
  const int tokens = block_queries(task.cache.head_size) / group;
  // Output rows come first in a batch, so they seldom follow their neighbours.
  const int tiles = num_outputs + divide_up(task.rows - num_outputs, tokens);
  return {tiles * task.cache.heads,
          task.rows,
          num_outputs,
          task.heads,
          group,
          tokens,
          task.cache,
          task.queries,
          task.query_norm,
          task.output};
}

int count_launches(double work, const Hardware& hardware) {
  return 1 + static_cast<int>(work / (hardware.launch_work * hardware.multiprocessors));
}

int shared_bytes(const MatMulTask& task) {
  return task.feed == Feed::direct ? matmul_sums_bytes(task.block_rows) : staged_bytes(task);
}

int shared_bytes(const AttentionTask& task, const Hardware& hardware) {
  return attention_shared_bytes(task.cache.head_size, hardware.tensor_cores() ? 2 : 4);
}

}  // namespace carat::cuda
