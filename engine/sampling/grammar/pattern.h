#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "engine/sampling/grammar/value_rules.h"

namespace carat {

/// Returns a rule for the text of strings in which a regular expression finds a match. Returns
/// nullopt if the expression is invalid, or has a lookaround, a back-reference, a word boundary, a
/// Unicode property or an inner anchor.
std::optional<Rule> pattern_rule(ValueRules& value_rules, std::string_view pattern);

/// Returns the regular expression for a JSON Schema `format`, if that format is enforced.
std::optional<std::string> format_pattern(std::string_view format);

}  // namespace carat
