#include "engine/sampling/grammar/value_rules.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "engine/text/utf8.h"

namespace carat {
namespace {

constexpr int max_indentation = 40;
constexpr int max_free_depth = 16;  // of a value that no schema describes

/// Adds rules for the UTF-8 of the characters from `first` to `last`. It splits the range until
/// each of its bytes has a range of its own.
void add_utf8(Grammar& g, char32_t first, char32_t last, std::vector<Rule>& options) {
  const auto split_after = [&](char32_t middle) {
    add_utf8(g, first, middle, options);
    add_utf8(g, middle + 1, last, options);
  };
  for (const char32_t longest : {0x7F, 0x7FF, 0xFFFF}) {
    if (first <= longest && longest < last) return split_after(longest);
  }
  for (const char32_t tail : {0x3F, 0xFFF, 0x3FFFF}) {
    if ((first & ~tail) == (last & ~tail)) break;
    if ((first & tail) != 0) return split_after(first | tail);
    if ((last & tail) != tail) return split_after((last & ~tail) - 1);
  }
  const Spelling low = spelling_of(to_utf8(first));
  const Spelling high = spelling_of(to_utf8(last));
  std::vector<Rule> bytes;
  for (std::size_t i = 0; i < low.size(); ++i)
    bytes.push_back(low[i] == high[i] ? g.symbol(low[i]) : g.one_of(byte_range(low[i], high[i])));
  options.push_back(g.sequence(bytes));
}

/// Matches any of JSON's escapes but half of a surrogate pair.
Rule escape(Grammar& g) {
  const auto any = [&](std::string_view list) { return g.one_of(bytes_in(list)); };
  const Rule hex = any("0123456789abcdefABCDEF");
  const Rule d = any("dD");
  const Rule code = g.choice(
      {g.sequence({any("0123456789abcefABCEF"), hex, hex, hex}),
       g.sequence({d, any("01234567"), hex, hex}),
       g.sequence({d, any("89abAB"), hex, hex, g.text("\\u"), d, any("cdefCDEF"), hex, hex})});
  return g.sequence(
      {g.symbol('\\'), g.choice({any("\"\\/bfnrt"), g.sequence({g.symbol('u'), code})})});
}

Rule json_white_space(Grammar& g) {
  const Rule indentation = g.repeat(g.one_of(bytes_in(" \t")), 0, max_indentation);
  return g.optional(g.choice({g.symbol(' '), g.sequence({g.symbol('\n'), indentation})}));
}

/// The characters that a JSON string can hold only as escapes.
CharacterSet json_escaped() { return {{0, 0x1F}, {'"', '"'}, {'\\', '\\'}}; }

/// Whether CallParser would read the key back if it had no quotes.
bool can_be_bare(std::string_view key) {
  return !key.empty() && key.front() != ' ' && key.front() != '}' &&
         key.find(':') == std::string_view::npos;
}

/// The keys without an entry that may go without quotes in a call.
Automaton bare_keys(WorkBudget& budget) {
  const CharacterSet letters = ~CharacterSet{{0, ' '},   {',', ','}, {':', ':'}, {'[', '['},
                                             {']', ']'}, {'{', '{'}, {'}', '}'}, {0x7F, 0x7F}};
  Automaton keys(budget);
  const int inside = keys.add_state();
  keys.add_edge(0, letters, inside);
  keys.add_edge(inside, letters | CharacterSet::of(' '), inside);
  keys.accept_at(inside);
  return keys;
}

}  // namespace

ValueRules::ValueRules(Grammar& grammar, Syntax syntax) : grammar_(grammar), syntax_(syntax) {
  Grammar& g = grammar;
  const bool is_json = syntax == Syntax::json;
  space_ = g.optional(g.symbol(' '));
  quote_ = is_json ? Symbol{'"'} : symbols::quote;
  white_space_ = is_json ? json_white_space(g) : g.empty();
  comma_ = g.sequence({g.symbol(','), is_json ? white_space_ : space_});
  // Where any character will do, so will any escape for it.
  if (is_json) {
    characters_[CharacterSet::all().ranges()] = g.choice({character(~json_escaped()), escape(g)});
  }

  WorkBudget budget;
  any_key_ = string(0, Grammar::unbounded);
  const Rule scalar =
      g.choice({any_key_, number({}), g.text("true"), g.text("false"), g.text("null")});
  if (!is_json) any_key_ = g.choice({any_key_, text(bare_keys(budget), Grammar::unbounded)});
  any_value_ = scalar;
  for (int depth = 0; depth < max_free_depth; ++depth) {
    any_object_ = object({}, other_member(nullptr, any_value_), 0, Grammar::unbounded);
    any_value_ = g.choice({scalar, array({}, any_value_, 0, Grammar::unbounded), any_object_});
  }
}

Rule ValueRules::number(const NumberRange& range) {
  const Bound min = range.min.value_or(Bound{-HUGE_VALL});
  const Bound max = range.max.value_or(Bound{HUGE_VALL});
  const auto [entry, is_new] = numbers_.try_emplace(
      {range.divisor, min.value, min.is_exclusive, max.value, max.is_exclusive});
  if (is_new) entry->second = number_rule(grammar_, range);
  return entry->second;
}

Rule ValueRules::string(int min_length, int max_length) {
  return quoted(grammar_.repeat(character(CharacterSet::all()), min_length, max_length));
}

Rule ValueRules::string(const Automaton& texts, int max_length) {
  return quoted(text(texts, max_length));
}

Rule ValueRules::literals(std::span<const Json* const> values) {
  std::vector<Grammar::Entry> scalars;
  std::vector<Rule> options;
  const Rule nothing_more = grammar_.empty();
  for (const Json* value : values) {
    if (value->is_scalar()) {
      scalars.push_back({spelling(*value), nothing_more});
    } else {
      options.push_back(structured_literal(*value));
    }
  }
  options.push_back(grammar_.one_entry(std::move(scalars)));
  return grammar_.choice(options);
}

Rule ValueRules::array(std::span<const Rule> first, Rule rest, int min, int max) {
  if (min > max) return grammar_.never();
  if (max == 0) return grammar_.text("[]");
  if (first.empty()) first = {&rest, 1};
  const int count = std::min(static_cast<int>(first.size()), max);

  Rule tail = grammar_.repeat(grammar_.sequence({comma_, rest}), std::max(min - count, 0),
                              max == Grammar::unbounded ? max : max - count);
  for (int i = count - 1; i > 0; --i) {
    tail = grammar_.sequence({comma_, first[i], tail});
    if (i >= min) tail = grammar_.optional(tail);
  }
  const Rule items = grammar_.sequence({white_space_, first.front(), tail, white_space_});
  return enclose('[', min == 0 ? grammar_.optional(items) : items, ']');
}

Rule ValueRules::distinct_array(std::span<const Json* const> values, int min, int max) {
  std::vector<Grammar::Entry> entries;
  const Rule nothing_more = grammar_.empty();
  for (const Json* value : values) entries.push_back({spelling(*value), nothing_more});
  return enclose('[', list(entries, grammar_.never(), min, max), ']');
}

Rule ValueRules::object(std::span<const Member> members, Rule other, int min, int max) {
  std::vector<Grammar::Entry> entries;
  for (const Member& member : members) {
    const bool is_bare = syntax_ == Syntax::call && can_be_bare(member.key);
    Spelling key = is_bare ? spelling_of(member.key) : quoted_spelling(member.key);
    key.push_back(':');
    entries.push_back(
        {std::move(key), grammar_.sequence({space_, member.value}), member.is_required});
  }
  return enclose('{', list(entries, other, min, max), '}');
}

Rule ValueRules::other_member(const Automaton* keys, Rule value) {
  Rule key = keys != nullptr ? string(*keys, Grammar::unbounded) : any_key_;
  if (keys != nullptr && syntax_ == Syntax::call)
    key = grammar_.choice({key, text(*keys & bare_keys(keys->budget()), Grammar::unbounded)});
  return grammar_.sequence({key, grammar_.symbol(':'), space_, value});
}

/// Matches one character of a string. One that JSON must escape has only its usual escape.
Rule ValueRules::character(const CharacterSet& set) {
  if (const auto known = characters_.find(set.ranges()); known != characters_.end())
    return known->second;
  const CharacterSet ascii = {{0, 0x7F}};
  const CharacterSet in_ascii = set & ascii;
  const CharacterSet escaped = syntax_ == Syntax::json ? set & json_escaped() : CharacterSet();
  std::vector<Rule> options;
  if (in_ascii.empty()) {
    for (const auto& [first, last] : set.ranges()) add_utf8(grammar_, first, last, options);
  } else if (in_ascii != set) {
    // Most sets have all the other characters, and so share their rule.
    options = {character(in_ascii), character(set & ~ascii)};
  } else if (escaped == set) {
    std::vector<Grammar::Entry> escapes;
    for (char byte = 0; byte <= '\\'; ++byte) {
      if (!set.contains(byte)) continue;
      const Spelling spelling = quoted_spelling({&byte, 1});
      escapes.push_back({{spelling.begin() + 1, spelling.end() - 1}, grammar_.empty()});
    }
    options.push_back(grammar_.one_entry(std::move(escapes)));
  } else {
    const CharacterSet plain = set & ~escaped;
    SymbolSet bytes;
    for (const auto& [first, last] : plain.ranges()) bytes |= byte_range(first, last);
    options.push_back(grammar_.one_of(bytes));
    if (!escaped.empty()) options.push_back(character(escaped));
  }
  return characters_[set.ranges()] = options.size() == 1 ? options[0] : grammar_.choice(options);
}

/// Matches what stands between the quotes of a string.
Rule ValueRules::text(const Automaton& texts, int max_length) {
  const std::vector<int> distances = texts.distances();
  if (distances[0] == Automaton::unreachable || distances[0] > max_length) return grammar_.never();
  std::vector<Rule> rules;
  rules.reserve(distances.size());
  for (const int distance : distances) rules.push_back(grammar_.state(distance, max_length));
  for (std::size_t from = 0; from < rules.size(); ++from) {
    for (const auto& [characters, to] : texts.states()[from].edges) {
      if (distances[to] == Automaton::unreachable) continue;
      grammar_.add_edge(rules[from], characters.empty() ? Grammar::epsilon : character(characters),
                        rules[to]);
    }
  }
  return rules.front();
}

Rule ValueRules::structured_literal(const Json& value) {
  std::vector<Rule> items;
  std::vector<Member> members;
  for (const Json& item : value.items) {
    items.push_back(literals(std::array{&item}));
    members.push_back({item.key, items.back(), true});
  }
  const auto size = static_cast<int>(items.size());
  return value.is(Json::Kind::array) ? array(items, grammar_.never(), size, size)
                                     : object(members, grammar_.never(), 0, size);
}

Spelling ValueRules::spelling(const Json& scalar) const {
  return scalar.is(Json::Kind::string) ? quoted_spelling(scalar.text) : spelling_of(scalar.text);
}

Spelling ValueRules::quoted_spelling(std::string_view text) const {
  if (syntax_ == Syntax::json) return spelling_of(to_json_string(text));
  Spelling spelling = spelling_of(text);
  spelling.insert(spelling.begin(), quote_);
  spelling.push_back(quote_);
  return spelling;
}

// The model is not shown the schema of an answer, and its author may want the reasons before the
// verdict. So there the required members keep their order. They also come before any members
// without a name, or the model could invent keys for ever without guessing them.
Rule ValueRules::list(const std::vector<Grammar::Entry>& entries, Rule other, int min, int max) {
  return grammar_.list(entries, {.other = other,
                                 .before_first = white_space_,
                                 .separator = comma_,
                                 .after_last = white_space_,
                                 .min = min,
                                 .max = max,
                                 .keeps_required_order = syntax_ == Syntax::json});
}

Rule ValueRules::enclose(Symbol open, Rule inside, Symbol close) {
  return grammar_.sequence({grammar_.symbol(open), inside, grammar_.symbol(close)});
}

}  // namespace carat
