// Grammar rules for JSON values: strings, numbers, arrays and objects.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "engine/sampling/grammar/grammar.h"
#include "engine/text/json.h"

namespace carat {

struct Bound {
  long double value = 0;
  bool is_exclusive = false;
};

struct NumberRange {
  bool is_integer = false;
  std::optional<Bound> min = {};
  std::optional<Bound> max = {};
};

/// Returns a rule for numbers in the range, with at most 18 digits before the point. Those of a
/// bounded range have at most 12 after it, and no exponent.
Rule number(Grammar& grammar, const NumberRange& range);

/// Makes rules for values in the syntax of JSON or of tool calls (see tool_format.h). White space
/// is bounded, and allowed only where it is usual, or a model could write it for ever.
class ValueRules {
 public:
  enum class Syntax { json, call };

  struct Member {
    std::string_view key;
    Rule value;
    bool is_required;
  };

  /// `grammar` outlives it.
  ValueRules(Grammar& grammar, Syntax syntax);

  Grammar& grammar() const { return grammar_; }

  /// Returns an object's members in the order in which a model writes them.
  std::vector<const Json*> order(const Json& object) const;

  // These match what stands between the quotes of a string.
  Rule any_character() const { return any_character_; }
  Rule character(const SymbolSet& ascii, bool or_any_other);
  Rule characters(std::string_view text);

  Rule string(Rule inside) { return grammar_.sequence({quote_, inside, quote_}); }
  Rule literal(const Json& value);
  Rule any_value() const { return any_value_; }

  /// Matches `min` to `max` items: those of `first`, and after them `rest`.
  Rule array(std::span<const Rule> first, Rule rest, int min, int max);
  /// Matches an object with these members, in this order.
  Rule object(std::span<const Member> members);
  /// Matches an object with any keys, and with such values.
  Rule map(Rule value);

 private:
  Rule key(std::string_view name);
  Rule enclose(char open, Rule inside, char close, bool may_be_empty);

  Grammar& grammar_;
  Syntax syntax_;
  Rule quote_;
  Rule white_space_;
  Rule comma_;
  Rule colon_;
  Rule non_ascii_;
  Rule any_character_;
  Rule any_key_;
  Rule any_value_;
};

}  // namespace carat
