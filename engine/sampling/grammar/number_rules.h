// Grammar rules for the numbers of a range.
#pragma once

#include <optional>

#include "engine/sampling/grammar/grammar.h"

namespace carat {

struct Bound {
  long double value = 0;
  bool is_exclusive = false;
};

struct NumberRange {
  /// The rules for the multiples of an integer take memory in proportion to it.
  static constexpr int max_divisor = 1024;

  /// These keep the tighter of the old bound and the new.
  void raise_min(Bound bound);
  void lower_max(Bound bound);

  bool contains(long double value) const;

  int divisor = 0;  ///< 1 for any integer, and 0 for any number
  std::optional<Bound> min = {};
  std::optional<Bound> max = {};
};

/// Returns a rule for numbers in the range, with at most 18 digits before the point. Those of a
/// bounded range have at most 12 after it, and no exponent.
Rule number_rule(Grammar& grammar, const NumberRange& range);

}  // namespace carat
