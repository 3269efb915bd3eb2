// Turns "a value must fail this schema" into schemas that it must satisfy. `not`, `if` and `oneOf`
// all need this.
#pragma once

#include <map>

#include "engine/sampling/grammar/conjunction.h"

namespace carat {

/// Schemas each of which makes a value fail another one.
struct WaysToFail {
  Schemas ways;
  bool is_complete = true;  ///< whether every value that fails takes one of the ways
};

class Negator {
 public:
  explicit Negator(SchemaPool& pool) : pool_(pool) {}

  /// Returns the ways in which a value of `written` can meet the negation. If every value does,
  /// there is one way, which is null.
  WaysToFail ways_to_fail(const Conjunction& written, const Schema::Negation& negation);

 private:
  class Search;

  SchemaPool& pool_;
  std::map<const Schema*, const Schema*> opposites_;
};

/// Whether a constant tells all the options apart, so that no value of `written` satisfies two. It
/// takes linear time, where negating each option for each other one would take quadratic time.
bool has_discriminator(const Conjunction& written, const Schemas& options);

}  // namespace carat
