// How products and attention are spread over a card. Pure arithmetic, testable without one.
#pragma once

#include "cuda/hardware.h"
#include "cuda/tasks.h"

namespace carat::cuda {

/// The resident kernel keeps at least this much shared memory for its list of tasks.
inline constexpr int resident_list_bytes = 32 << 10;

/// Sets `blocks`, `tokens`, `row_groups`, `round_strips` and `ways` from the task's weights, rows
/// and finish. Up to max_exact_rows, the row count changes none of them.
void spread_product(ProductTask& task, const Hardware& hardware);

/// Whether a block has room for its rows of the operand.
bool can_stage(const ProductTask& task, const Hardware& hardware);

/// Whether every block may as well prepare the input for itself, which saves a task.
bool should_fuse(const ProductTask& task, const Hardware& hardware);

/// What of `next`'s weights to ask for while `current` runs.
Prefetch prefetch_for(const ProductTask& current, const ProductTask& next, const Hardware& hardware);

/// Sets `blocks`, `group`, `tokens`, `query_tiles` and the split counts from the task's rows, heads
/// and cache, for rows that span at most `keys` keys.
void spread_attention(AttendTask& task, int keys, bool in_runs, const Hardware& hardware);

int shared_bytes(const ProductTask& task);
int shared_bytes(const AttendTask& task, const Hardware& hardware);

}  // namespace carat::cuda
