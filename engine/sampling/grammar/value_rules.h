// Grammar rules for JSON values: strings, numbers, arrays and objects.
#pragma once

#include <map>
#include <span>
#include <string_view>
#include <tuple>
#include <vector>

#include "engine/sampling/grammar/automaton.h"
#include "engine/sampling/grammar/grammar.h"
#include "engine/sampling/grammar/number_rules.h"
#include "engine/text/json.h"

namespace carat {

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

  Rule any_value() const { return any_value_; }
  Rule any_object() const { return any_object_; }

  Rule number(const NumberRange& range);
  Rule string(int min_length, int max_length);
  Rule string(const Automaton& texts, int max_length);
  /// Matches one of the values.
  Rule literals(std::span<const Json* const> values);

  /// Matches `min` to `max` items: those of `first`, and after them `rest`.
  Rule array(std::span<const Rule> first, Rule rest, int min, int max);
  /// Matches an array of `min` to `max` of these scalars, each at most once.
  Rule distinct_array(std::span<const Json* const> values, int min, int max);

  /// Matches an object of `min` to `max` members: each of these at most once, and any `other`.
  Rule object(std::span<const Member> members, Rule other, int min, int max);
  /// Matches a member with one of the keys, or with any key if they are null.
  Rule other_member(const Automaton* keys, Rule value);

 private:
  Rule character(const CharacterSet& set);
  Rule text(const Automaton& texts, int max_length);
  Rule structured_literal(const Json& value);
  Spelling spelling(const Json& scalar) const;
  Spelling quoted_spelling(std::string_view text) const;
  Rule list(const std::vector<Grammar::Entry>& entries, Rule other, int min, int max);
  Rule enclose(Symbol open, Rule inside, Symbol close);
  Rule quoted(Rule inside) { return enclose(quote_, inside, quote_); }

  Grammar& grammar_;
  Syntax syntax_;
  Symbol quote_;
  Rule space_;
  Rule white_space_;
  Rule comma_;
  Rule any_key_;
  Rule any_object_;
  Rule any_value_;
  std::map<std::vector<CharacterSet::Range>, Rule> characters_;
  std::map<std::tuple<int, long double, bool, long double, bool>, Rule> numbers_;
};

}  // namespace carat
