#pragma once

#include <optional>

#include "engine/sampling/grammar/grammar.h"

namespace carat {

struct Bound {
  long double value = 0;
  bool is_exclusive = false;
};

struct NumberRange {
  bool is_whole = false;
  std::optional<Bound> least = {};
  std::optional<Bound> most = {};
};

/// Numbers in the range, with at most 18 digits before the point. Those of a bounded range have at
/// most 12 after it, and no exponent.
Rule number(Grammar& grammar, const NumberRange& range);

}  // namespace carat
