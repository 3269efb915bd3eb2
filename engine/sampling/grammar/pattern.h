#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "engine/sampling/grammar/notation.h"

namespace carat {

/// The insides of strings in which a regular expression finds a match. Nothing if it is not valid,
/// or has a lookaround, a back-reference, a word boundary, a Unicode property or an inner anchor.
std::optional<Rule> pattern_rule(Notation& notation, std::string_view pattern);

/// A pattern for strings of a JSON Schema `format`, if it is one that is enforced.
std::optional<std::string> format_pattern(std::string_view format);

}  // namespace carat
