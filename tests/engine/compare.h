#pragma once

#include <span>
#include <string>
#include <vector>

#include "carat/carat.h"

namespace carat::test {

/// Bounds on `worst_row_error`. Float weights leave only the rounding of keys, values and, on
/// tensor cores, operands to 16 bits. Quantised ones also meet activations rounded to 8 bits.
inline constexpr double float_tolerance = 0.01;
inline constexpr double quantised_tolerance = 0.1;

/// With experts, rounding may swap two whose scores nearly tie, and the row then differs by much.
/// So only this share of the rows is held to the bounds.
inline constexpr double most_rows = 0.9;

inline constexpr int stored_positions = 200;
inline constexpr int stored_columns = 16;

using Floats = std::vector<float>;

/// A file of floats under tests/fixtures, named without its ".f32".
Floats read_fixture(const std::string& name);

/// What transformers gives for `sample_tokens`: `stored_columns` logits at each position.
Floats stored_logits(const std::string& model);

/// Those of whole rows, from position 0 on, that are stored.
Floats stored_part(std::span<const float> rows);

/// The root mean square of the difference in the worst row, over that of all of `expected`.
/// Infinite if the sizes differ, they are empty, or a value is not finite.
double worst_row_error(std::span<const float> found, std::span<const float> expected, int columns);
double worst_row_error(std::span<const float> found, std::span<const float> expected);

/// The same for the row that a `share` of them are no worse than.
double row_error(std::span<const float> found, std::span<const float> expected, int columns,
                 double share);

/// Every position's logits from a new sequence, fed `step` tokens at a time.
Floats all_logits(const Model& model, std::span<const Token> tokens, int step = 1 << 20);

/// The last position's logits from a new sequence.
Floats last_logits(const Model& model, std::span<const Token> tokens);

std::span<const float> row(const Floats& rows, int position);

}  // namespace carat::test
