// Validates the arguments of carat/kernels.h, since the backends trust theirs. Each function throws
// an Error that names the argument.
#pragma once

#include <string_view>

#include "carat/kernels.h"
#include "kernels/ops.h"

namespace carat::kernels {

inline constexpr int max_positions = 1 << 22;

void check_range(std::string_view name, std::int64_t value, std::int64_t least, std::int64_t most,
                 int multiple = 1);

/// Returns how many rows of `width` there are in `size` values, which must be 1 to `most`.
int count_rows(std::string_view name, std::size_t size, int width, int most = max_positions);

/// Returns the number of positions, which must be the same for the keys and the values.
int count_positions(const Heads& heads, std::span<const float> keys, std::span<const float> values);

/// The weights may be that many matrices, one after another.
Matrix checked_matrix(const Weights& weights, int stacked = 1);
/// Returns the op without its buffers and vectors.
MoE checked_experts(const ExpertWeights& weights);
void check_options(const Options& options, int widest_row);
void check_heads(const Heads& heads);
void check_gather(const Matrix& table, std::span<const std::int32_t> rows);
void check_top_k(int vocabulary, int count);

}  // namespace carat::kernels
