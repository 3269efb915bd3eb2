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

bool uses_wgmma(const TiledMatMulTask& task) { return task.operand.form == Form::bf16; }
int block_tokens(const TiledMatMulTask& task) {
  return uses_wgmma(task) ? wgmma_tokens : tiled_tokens;
}

void count_blocks(TiledMatMulTask& task, int row_groups, int splits) {
  // Two warpgroups share their tokens, but an expert's matrix is too small to fill them evenly.
  task.warpgroups = uses_wgmma(task) && task.groups == nullptr ? 2 : 1;
  task.row_groups = row_groups;
  task.split_chunks = divide_up(chunk_count(task.weights.columns), splits);
  task.splits = divide_up(chunk_count(task.weights.columns), task.split_chunks);
  task.blocks =
      row_groups * divide_up(task.weights.strips, task.warpgroups * tiled_strips) * task.splits;
}

/// What a tiled matmul loses by waiting for one more task, in the units of estimate_time.
double extra_task_time(const TiledMatMulTask& task, const Hardware& hardware) {
  return uses_wgmma(task) ? 3.5 : hardware.tensor_cores() ? 5 : 1.7;
}

/// Estimates a tiled matmul's time, in units of what a block takes for one chunk.
double estimate_time(const TiledMatMulTask& task, const Hardware& hardware) {
  const double start_and_end = uses_wgmma(task) ? 3 : 1.5;
  // An int8 block that is alone cannot keep a multiprocessor busy.
  const double least_blocks = uses_wgmma(task) ? 1 : 1.7;
  const double blocks =
      std::max<double>(divide_up(task.blocks, hardware.multiprocessors), least_blocks);
  const double adding_up = task.splits > 1 ? extra_task_time(task, hardware) + blocks : 0;
  return blocks * (task.split_chunks + start_and_end) + adding_up;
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
  return is_quantised(weights.format) && rows > most_block_rows(weights.format, rows, hardware) &&
         matmul_work(weights, rows) > least_work * hardware.multiprocessors;
}

void spread_matmul(TiledMatMulTask& task, const Hardware& hardware) {
  const int row_groups = divide_up(task.rows, block_tokens(task));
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

std::vector<int> divide_rows(const TiledMatMulTask& task, const Hardware& hardware) {
  const int tokens = block_tokens(task);
  const int row_groups = divide_up(task.rows, tokens);
  // These are indexed by a number of row groups.
  std::vector<double> single_task_time(row_groups + 1);
  std::vector<double> best_time(row_groups + 1);
  std::vector<int> first_task_groups(row_groups + 1);
  for (int groups = 1; groups <= row_groups; ++groups) {
    TiledMatMulTask part = task;
    part.rows = std::min(task.rows, groups * tokens);
    spread_matmul(part, hardware);
    best_time[groups] = single_task_time[groups] = estimate_time(part, hardware);
    first_task_groups[groups] = groups;
    for (int taken = groups - 1; taken > 0; --taken) {
      const double time =
          single_task_time[taken] + extra_task_time(task, hardware) + best_time[groups - taken];
      if (time >= best_time[groups]) continue;
      best_time[groups] = time;
      first_task_groups[groups] = taken;
    }
  }
  std::vector<int> parts;
  for (int left = task.rows; left > 0; left -= parts.back())
    parts.push_back(std::min(left, first_task_groups[divide_up(left, tokens)] * tokens));
  return parts;
}

int expert_group_rows(const kernels::MoE& experts, int rows, const Hardware& hardware) {
  // Half of the experts get more rows than is typical, so tiles pay sooner than in a dense layer.
  const bool has_many = rows * experts.used > 8 * experts.count();
  const bool are_quantised = is_quantised(experts.gate.first.format) &&
                             is_quantised(experts.up.first.format) &&
                             is_quantised(experts.down.first.format);
  if (!has_many || !are_quantised || rows <= kernels::max_exact_rows) return 8;
  const bool overflows = rows * experts.used >= tiled_tokens * experts.count();
  return hardware.has_wgmma && overflows ? wgmma_tokens : tiled_tokens;
}

void spread_matmul(TiledMatMulTask& task, const kernels::MoE& experts) {
  count_blocks(task, experts.max_groups(task.rows, block_tokens(task)), 1);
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
  return task.feed == Feed::staged && task.block_rows <= 8 && task.row_groups == 1 &&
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

std::optional<PrefillAttentionTask> spread_prefill(const AttentionTask& task, int keys,
                                                   int lone_rows, const Hardware& hardware) {
  if (task.rows <= std::max(lone_rows, kernels::max_exact_rows)) return std::nullopt;
  const int group = task.heads / task.cache.heads;
  const int tokens = block_queries(task.cache.head_size) / group;
  const int blocks = (lone_rows + divide_up(task.rows - lone_rows, tokens)) * task.cache.heads;

  // The keys are split if multiprocessors would be idle, and a split repays the combining.
  constexpr int smallest_prefill_split = 512;
  const int split_floats = task.heads * task.cache.head_size;
  const auto room = static_cast<int>(partial_floats(hardware) / split_floats / task.rows);
  const int splits =
      std::max(1, std::min({hardware.multiprocessors / blocks, keys / smallest_prefill_split, room,
                            attention_blocks(hardware)}));

  // Without tensor cores, the prefill kernel is the faster one only if it fills the card.
  const bool uses_wgmma = hardware.has_wgmma && task.cache.format == Format::f16;
  const double least_share = uses_wgmma ? 0.2 : hardware.tensor_cores() ? 0.4 : 0.9;
  const int full_blocks = task.rows * task.heads * splits / block_queries(task.cache.head_size);
  if (full_blocks < least_share * hardware.multiprocessors) return std::nullopt;

  const int width = splits * split_floats;
  return PrefillAttentionTask{
      .blocks = blocks * splits,
      .rows = task.rows,
      .lone_rows = lone_rows,
      .heads = task.heads,
      .group = group,
      .tokens = tokens,
      .cache = task.cache,
      .queries = task.queries,
      .query_norm = task.query_norm,
      .output = splits > 1 ? Destination{{task.partials.values, width}, {}, width} : task.output,
      .splits = splits,
      .statistics = task.partials.statistics,
      .uses_wgmma = uses_wgmma};
}

int count_launches(double work, const Hardware& hardware) {
  return 1 + static_cast<int>(work / (hardware.launch_work * hardware.multiprocessors));
}

int shared_bytes(const MatMulTask& task) {
  return task.feed == Feed::direct ? matmul_sums_bytes(task.block_rows) : staged_bytes(task);
}

int shared_bytes(const TiledMatMulTask& task) {
  return uses_wgmma(task) ? wgmma_matmul_shared_bytes : tiled_shared_bytes;
}

int shared_bytes(const PrefillAttentionTask& task) {
  return task.uses_wgmma ? wgmma_attention_shared_bytes : prefill_attention_shared_bytes;
}

int shared_bytes(const AttentionTask& task, const Hardware& hardware) {
  return attention_shared_bytes(task.cache.head_size, hardware.tensor_cores() ? 2 : 4);
}

}  // namespace carat::cuda
