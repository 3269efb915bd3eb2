// Compiles the regular expressions of JSON Schema to finite automata.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "engine/sampling/grammar/automaton.h"

namespace carat {

/// Is thrown for a regular expression that is invalid, or has a back-reference, a word boundary, a
/// Unicode property, a flag, a lookbehind, or a lookahead anywhere but at its start.
struct UnsupportedPattern {};

/// The strings in which a regular expression finds a match. JSON Schema prescribes ECMAScript's
/// dialect, but many validators use Python's, and the two differ over such things as whether `\w`
/// matches "é". A string on which they differ is neither `matching` nor `failing`.
class Pattern {
 public:
  /// Throws UnsupportedPattern. It and the other functions may throw TooComplex.
  Pattern(std::string_view source, WorkBudget& budget);

  const Automaton& matching() const { return matching_; }
  const Automaton& possibly_matching() const;
  const Automaton& failing() const;

 private:
  std::string source_;
  Automaton matching_;
  mutable std::optional<Automaton> possibly_matching_;
  mutable std::optional<Automaton> failing_;
};

/// Returns the regular expression for a JSON Schema `format`, if that format is enforced.
std::optional<std::string> format_pattern(std::string_view format);

}  // namespace carat
