// How products and attention are spread over a card. Pure arithmetic, testable without one.
#pragma once

#include "cuda/hardware.h"
#include "cuda/tasks.h"

namespace carat::cuda {

/// Deals out a task's weights and rows, and chooses between a staged and a direct feed. Up to
/// max_exact_rows, the row count does not change the order of any sum.
void spread_product(ProductTask& task, const Hardware& hardware);

/// The most rows of one expert that a block takes, in a batch of `rows`.
int expert_group_rows(const kernels::Experts& experts, int rows, const Hardware& hardware);

/// The same for one of the products of `experts`.
void spread_product(ProductTask& task, const kernels::Experts& experts, const Hardware& hardware);

/// Whether every block may as well prepare the input for itself, which saves a task.
bool should_fuse(const ProductTask& task);

/// Sets `blocks`, `group`, `tokens`, `query_tiles` and the split counts from the task's rows, heads
/// and cache, for rows that span at most `keys` keys.
void spread_attention(AttendTask& task, int keys, bool in_runs, const Hardware& hardware);

int shared_bytes(const ProductTask& task);
int shared_bytes(const AttendTask& task, const Hardware& hardware);

}  // namespace carat::cuda
