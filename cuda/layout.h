// How matmuls and attention are spread over a card's blocks. This is pure arithmetic, which is
// tested without a card.
#pragma once

#include <optional>
#include <vector>

#include "cuda/hardware.h"
#include "cuda/tasks.h"

namespace carat::cuda {

/// Divides a task's weights and rows among blocks, and chooses between a staged and a direct feed.
/// Up to max_exact_rows, the row count does not change the order of any sum.
void spread_matmul(MatMulTask& task, const Hardware& hardware);

/// Whether so many rows go to the tiled matmul.
bool is_tiled(const Tiles& weights, int rows, const Hardware& hardware);

/// Splits the columns among blocks too, if there would otherwise be too few to fill the card.
void spread_matmul(TiledMatMulTask& task, const Hardware& hardware);

/// Divides a tiled matmul's rows among tasks so that it ends soonest, and returns their row counts.
/// Each task splits its columns in its own way, so that no wave leaves much of the card idle.
std::vector<int> divide_rows(const TiledMatMulTask& task, const Hardware& hardware);

/// The most rows of one expert that a block takes, in a batch of `rows`.
int expert_group_rows(const kernels::MoE& experts, int rows, const Hardware& hardware);

/// Spreads one of the matmuls of a MoE op.
void spread_matmul(MatMulTask& task, const kernels::MoE& experts, const Hardware& hardware);
void spread_matmul(TiledMatMulTask& task, const kernels::MoE& experts);

/// Whether every block may as well prepare the input for itself, which saves a task.
bool should_fuse(const MatMulTask& task);

/// Sets `blocks`, `group`, `tokens` and the split counts from the task's rows, heads
/// and cache, for rows that span at most `keys` keys.
void spread_attention(AttentionTask& task, int keys, bool in_runs, const Hardware& hardware);

/// Returns the same task, whose rows are mostly consecutive tokens, for the prefill attention
/// kernel. Returns nullopt if it has too few queries and keys for that kernel to fill the card.
std::optional<PrefillAttentionTask> spread_prefill(const AttentionTask& task, int keys,
                                                   int lone_rows, const Hardware& hardware);

/// Returns among how many launches a task of `work` arithmetic operations is divided. A card with a
/// display has a watchdog, which resets it if one launch takes two seconds.
int count_launches(double work, const Hardware& hardware);

int shared_bytes(const MatMulTask& task);
int shared_bytes(const TiledMatMulTask& task);
int shared_bytes(const PrefillAttentionTask& task);
int shared_bytes(const AttentionTask& task, const Hardware& hardware);

}  // namespace carat::cuda
