// Measures how far logits are apart, and says how far they may be.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "carat/carat.h"

namespace carat::test {

/// The largest row error that one kind of comparison allows. docs/internals/model.md lists what is
/// measured beside each. The GPU has limits of its own, because its attention also rounds queries
/// and probabilities to f16, and divides the keys among blocks by the shape of the batch.
struct Limit {
  const char* name;
  double cpu;
  double gpu;
};

/// The same tokens in other batches, with float weights. The order of the sums changes, which now
/// and then rounds a key or a value to the neighbouring f16.
inline constexpr Limit against_itself = {"against itself", 2e-4, 3e-3};
/// Against transformers, or another device, with float weights: keys and values are f16.
inline constexpr Limit float_weights = {"float weights", 3e-3, 3e-3};
/// Against transformers with quantised weights: every matmul's input is rounded to 8 bits.
inline constexpr Limit quantised_weights = {"quantised weights", 0.1, 0.1};
inline constexpr Limit quantised_median = {"quantised weights, median row", 0.05, 0.05};
/// Against transformers with float weights, and keys and values that are rounded to 8 bits.
inline constexpr Limit q8_cache = {"8-bit KV cache", 0.05, 0.05};
/// Where an MoE router nearly ties, rounding may swap the last of a token's experts for the next.
/// The small models use two experts, and a swap moves their logits by up to 29%.
inline constexpr Limit router_tie = {"near a router's tie", 0.4, 0.4};

/// An error that no rounding of float weights explains.
inline constexpr double clear_difference = 0.01;

/// If the environment has CARAT_PRINT_ERRORS, the program ends by printing the largest error that
/// it held against each limit.
bool is_within(double error, const Limit& limit, Device device);

inline constexpr int stored_positions = 200;
inline constexpr int stored_columns = 16;

using Floats = std::vector<float>;

/// Reads a file of floats under tests/fixtures, named without its ".f32".
Floats read_fixture(const std::string& name);

/// Returns what transformers gives for `sample_tokens`: `stored_columns` logits at each position.
Floats stored_logits(const std::string& model);

/// Returns the stored columns of whole rows of logits that begin at position 0.
Floats stored_part(std::span<const float> rows);

bool has_float_weights(const std::string& model);

/// Returns, for each stored position, whether the router of any layer nearly ties in transformers.
/// All are false for a dense model.
std::vector<bool> router_ties(const std::string& model);

/// Returns the root mean square difference in each row, over the root mean square of all of
/// `expected`. It is one infinity if the sizes differ, are zero, or a value is not finite.
std::vector<double> row_errors(std::span<const float> found, std::span<const float> expected,
                               int columns);

double worst_row_error(std::span<const float> found, std::span<const float> expected, int columns);
double worst_row_error(std::span<const float> found, std::span<const float> expected);

/// Returns every position's logits from a new sequence that is fed `step` tokens at a time.
Floats all_logits(const Model& model, std::span<const Token> tokens, int step = 1 << 20);

/// Returns the last position's logits from a new sequence.
Floats last_logits(const Model& model, std::span<const Token> tokens);

std::span<const float> row(const Floats& rows, int position);

}  // namespace carat::test
