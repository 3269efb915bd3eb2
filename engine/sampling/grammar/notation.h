#pragma once

#include <span>
#include <string_view>

#include "engine/sampling/grammar/grammar.h"
#include "engine/text/json.h"

namespace carat {

/// The rules for values in one of two spellings: JSON, or that of tool calls (see tool_format.h).
/// White space is allowed only where it is usual, and only so much, or a model could write it for
/// ever.
class Notation {
 public:
  enum class Style { json, call };

  struct Member {
    std::string_view key;
    Rule value;
    bool is_required;
  };

  /// `grammar` outlives it.
  Notation(Grammar& grammar, Style style);

  Grammar& grammar() const { return grammar_; }

  /// An object's members in the order in which a model writes them.
  std::vector<const Json*> order(const Json& object) const;

  // The insides of strings.
  Rule any_character() const { return any_character_; }
  Rule character(const SymbolSet& ascii, bool or_any_other);
  Rule characters(std::string_view text);

  Rule string(Rule inside) { return grammar_.sequence({quote_, inside, quote_}); }
  Rule literal(const Json& value);
  Rule any_value() const { return any_value_; }

  /// The `first` items, as many of them as there are, then any number of `rest`.
  Rule array(std::span<const Rule> first, Rule rest, int min, int max);
  /// These members, in this order.
  Rule object(std::span<const Member> members);
  /// Any keys, with such values.
  Rule map(Rule value);

 private:
  Rule key(std::string_view name);
  Rule enclose(char open, Rule inside, char close, bool may_be_empty);

  Grammar& grammar_;
  Style style_;
  Rule quote_;
  Rule gap_;
  Rule comma_;
  Rule colon_;
  Rule non_ascii_;
  Rule any_character_;
  Rule any_key_;
  Rule any_value_;
};

}  // namespace carat
