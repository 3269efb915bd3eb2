#include "engine/runtime/step_costs.h"

#include <algorithm>

namespace carat {
namespace {

// The first steps also make plans and take page faults.
constexpr int warm_up_steps = 3;
// For so many steps of a new size, a surprise is put down to the size.
constexpr int telling_repeats = 6;
// Hopeful, so that a size is tried before it is ruled out.
constexpr double untried_row_cost = 0.05;
constexpr int least_prompt_rows = 16;

/// A pause can make a batch any amount slower, and nothing makes one faster than it is.
double towards(double estimate, double measured) {
  constexpr double most_believed = 1.3;
  return estimate + (std::min(measured, most_believed * estimate) - estimate) / 2;
}

}  // namespace

void StepCosts::record(int rows, int num_outputs, int streams, double seconds) {
  if (rows > 2 * num_outputs || rows > most_rows) {
    if (rows < least_prompt_rows) return;
    prompt_row_ = prompt_row_ > 0 ? towards(prompt_row_, seconds / rows) : seconds / rows;
    return;
  }
  streams_ = streams;
  repeats_ = rows == last_rows_ ? std::min(repeats_ + 1, telling_repeats) : 0;
  last_rows_ = rows;

  const double factor = relative(rows);
  if (steps_ < warm_up_steps) {
    unit_ = steps_++ == 0 ? seconds / factor : std::min(unit_, seconds / factor);
  } else if (rows == 1 || repeats_ == telling_repeats) {
    unit_ = towards(unit_, seconds / factor);
  } else {
    factors_[rows] = static_cast<float>(std::max(towards(factor, seconds / unit_), 1.0));
  }
}

double StepCosts::step_seconds(int rows) const {
  return steps_ < warm_up_steps ? 0 : unit_ * relative(rows);
}

/// A size that has not run lies on the line through the largest smaller one that has.
double StepCosts::relative(int rows) const {
  int known = std::min(rows, most_rows);
  while (factors_[known] == 0) --known;
  const double row_cost = known > 1 ? (factors_[known] - 1.0) / (known - 1) : untried_row_cost;
  return 1 + row_cost * (rows - 1);
}

}  // namespace carat
