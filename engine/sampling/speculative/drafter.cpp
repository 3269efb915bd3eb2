#include "engine/sampling/speculative/drafter.h"

#include <algorithm>

namespace carat {
namespace {

// The first steps also make plans and take page faults.
constexpr int warm_up_steps = 3;
// Until a number of rows has been repeated this often, a surprise is put down to that number.
constexpr int settled_repeats = 6;
// This is optimistic, so that a number of rows is tried before it is ruled out.
constexpr double untried_row_cost = 0.05;
constexpr int min_prefill_rows = 16;

// A smaller speed-up is within the error of the estimates.
constexpr double min_speed_up = 1.03;
// An answer is expected to go on for as long as it has so far, and at least for this many tokens.
constexpr int min_horizon = 64;

/// Moves an estimate halfway to a measurement. A pause can make a batch any amount slower, and
/// nothing makes one faster than it is, so only slow measurements are clipped.
double towards(double estimate, double measured) {
  constexpr double max_ratio = 1.3;
  return estimate + (std::min(measured, max_ratio * estimate) - estimate) / 2;
}

}  // namespace

void StepCosts::record(int rows, int num_outputs, double seconds) {
  if (rows > 2 * num_outputs || rows > max_rows) {
    if (rows < min_prefill_rows) return;
    prefill_row_ = prefill_row_ > 0 ? towards(prefill_row_, seconds / rows) : seconds / rows;
    return;
  }
  repeats_ = rows == last_rows_ ? std::min(repeats_ + 1, settled_repeats) : 0;
  last_rows_ = rows;

  const double factor = relative(rows);
  if (steps_ < warm_up_steps) {
    unit_ = steps_++ == 0 ? seconds / factor : std::min(unit_, seconds / factor);
  } else if (rows == 1 || repeats_ == settled_repeats) {
    unit_ = towards(unit_, seconds / factor);
  } else {
    factors_[rows] = static_cast<float>(std::max(towards(factor, seconds / unit_), 1.0));
  }
}

double StepCosts::step_seconds(int rows) const {
  return steps_ < warm_up_steps ? 0 : unit_ * relative(rows);
}

/// A number of rows that has not run is extrapolated from the largest smaller one that has.
double StepCosts::relative(int rows) const {
  int known = std::min(rows, max_rows);
  while (factors_[known] == 0) --known;
  const double row_cost = known > 1 ? (factors_[known] - 1.0) / (known - 1) : untried_row_cost;
  return 1 + row_cost * (rows - 1);
}

DraftEstimate DraftEstimate::of_model(AcceptanceRate rate, double token_seconds) {
  DraftEstimate estimate = {
      .max_length = limits::max_draft, .token_seconds = token_seconds, .trial_share = 0.01};
  estimate.chances.fill(rate.chance());
  return estimate;
}

int best_length(const DraftEstimate& estimate, const StepCosts& costs, int num_sequences,
                int horizon) {
  int best = 0;
  double best_seconds = costs.step_seconds(num_sequences) / min_speed_up;
  double all_accepted = 1;
  double expected_tokens = 1;
  for (int length = 1; length <= estimate.max_length; ++length) {
    all_accepted *= estimate.chances[length - 1];
    expected_tokens += all_accepted;
    const double step = costs.step_seconds(num_sequences * (length + 1));
    const double seconds = (step + length * estimate.token_seconds) / expected_tokens +
                           estimate.catch_up_seconds / horizon;
    if (seconds >= best_seconds) continue;
    best_seconds = seconds;
    best = length;
  }
  return best;
}

int Drafter::choose_length(const DraftEstimate& estimate, const StepCosts& costs, int num_sequences,
                           int num_generated) {
  const int horizon = std::max(num_generated, min_horizon);
  const int length = best_length(estimate, costs, num_sequences, horizon);
  if (length > 0 || estimate.trial_share == 0) return length;

  const double step = costs.step_seconds(num_sequences);
  trial_seconds_ += estimate.trial_share * step;
  const double trial_cost = costs.step_seconds(2 * num_sequences) - step + estimate.token_seconds +
                            estimate.catch_up_seconds;
  if (trial_seconds_ <= trial_cost) return 0;
  trial_seconds_ = 0;
  return 1;
}

}  // namespace carat
