#include "engine/sampling/grammar/notation.h"

#include <algorithm>
#include <string>

#include "engine/sampling/grammar/numbers.h"

namespace carat {
namespace {

using Kind = Json::Kind;

constexpr int max_indentation = 40;
constexpr int max_free_depth = 16;  // of a value that no schema describes

/// A character of two to four bytes, as table 3-7 of the Unicode standard has them.
Rule non_ascii(Grammar& g) {
  const auto range = [&](int first, int last) { return g.one_of(byte_range(first, last)); };
  const Rule tail = range(0x80, 0xBF);
  const Rule plain_lead = g.one_of(byte_range(0xE1, 0xEF).reset(0xED));
  return g.choice({g.sequence({range(0xC2, 0xDF), tail}), g.sequence({plain_lead, tail, tail}),
                   g.sequence({g.symbol(0xE0), range(0xA0, 0xBF), tail}),
                   g.sequence({g.symbol(0xED), range(0x80, 0x9F), tail}),
                   g.sequence({g.symbol(0xF0), range(0x90, 0xBF), tail, tail}),
                   g.sequence({range(0xF1, 0xF3), tail, tail, tail}),
                   g.sequence({g.symbol(0xF4), range(0x80, 0x8F), tail, tail})});
}

/// Any of JSON's escapes but half of a surrogate pair.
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

Rule json_gap(Grammar& g) {
  const Rule indentation = g.repeat(g.one_of(bytes_in(" \t")), 0, max_indentation);
  return g.optional(g.choice({g.symbol(' '), g.sequence({g.symbol('\n'), indentation})}));
}

SymbolSet unescaped() { return byte_range(' ', 0x7F) & ~bytes_in("\"\\"); }

/// Whether CallParser would read the key back if it had no quotes.
bool can_be_bare(std::string_view key) {
  return !key.empty() && key.front() != ' ' && key.front() != '}' &&
         key.find(':') == std::string_view::npos;
}

}  // namespace

Notation::Notation(Grammar& grammar, Style style) : grammar_(grammar), style_(style) {
  Grammar& g = grammar;
  const bool is_json = style == Style::json;
  const Rule space = g.optional(g.symbol(' '));
  quote_ = g.symbol(is_json ? Symbol{'"'} : symbols::quote);
  gap_ = is_json ? json_gap(g) : g.empty();
  comma_ = g.sequence({g.symbol(','), is_json ? gap_ : space});
  colon_ = g.sequence({g.symbol(':'), space});
  non_ascii_ = non_ascii(g);
  any_character_ = is_json ? g.choice({g.one_of(unescaped()), non_ascii_, escape(g)})
                           : character(byte_range(0, 0x7F), true);

  const Rule any_string = string(g.repeat(any_character_));
  any_key_ = any_string;
  if (!is_json) {
    const Rule letter = character(byte_range('!', '~') & ~bytes_in(":,{}[]"), true);
    const Rule bare = g.sequence({letter, g.repeat(g.choice({letter, g.symbol(' ')}))});
    any_key_ = g.choice({bare, any_string});
  }
  const Rule scalar =
      g.choice({any_string, number(g, {}), g.text("true"), g.text("false"), g.text("null")});
  any_value_ = scalar;
  for (int depth = 0; depth < max_free_depth; ++depth)
    any_value_ = g.choice({scalar, array({}, any_value_, 0, Grammar::unbounded), map(any_value_)});
}

std::vector<const Json*> Notation::order(const Json& object) const {
  std::vector<const Json*> members = object.sorted();
  if (style_ == Style::json) std::ranges::sort(members);  // by address, and so as written
  return members;
}

Rule Notation::character(const SymbolSet& ascii, bool or_any_other) {
  const SymbolSet plain = style_ == Style::json ? ascii & unescaped() : ascii;
  std::vector<Rule> options = {grammar_.one_of(plain)};
  for (const char byte : std::string_view("\"\\\n\r\t")) {
    if (ascii[byte] && !plain[byte]) options.push_back(characters({&byte, 1}));
  }
  if (or_any_other) options.push_back(non_ascii_);
  return grammar_.choice(options);
}

Rule Notation::characters(std::string_view text) {
  if (style_ == Style::call) return grammar_.text(text);
  std::string escaped;
  for (const char byte : text) append_escaped(byte, escaped);
  return grammar_.text(escaped);
}

Rule Notation::literal(const Json& value) {
  if (value.is(Kind::string)) return string(characters(value.text));
  if (value.is(Kind::array)) {
    std::vector<Rule> items;
    items.reserve(value.items.size());
    for (const Json& item : value.items) items.push_back(literal(item));
    const auto size = static_cast<int>(items.size());
    return array(items, grammar_.never(), size, size);
  }
  if (!value.is(Kind::object)) return grammar_.text(value.text);
  std::vector<Member> members;
  for (const Json* member : order(value)) members.push_back({member->key, literal(*member), true});
  return object(members);
}

Rule Notation::array(std::span<const Rule> first, Rule rest, int min, int max) {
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
  return enclose('[', grammar_.sequence({first.front(), tail}), ']', min == 0);
}

// From the back: `tail` is what may follow a member, and `starts` what may come first.
Rule Notation::object(std::span<const Member> members) {
  Rule tail = grammar_.empty();
  std::vector<Rule> starts;
  for (std::size_t i = members.size(); i-- > 0;) {
    const Member& member = members[i];
    const Rule pair = grammar_.sequence({key(member.key), colon_, member.value});
    if (member.is_required) starts.clear();
    starts.push_back(grammar_.sequence({pair, tail}));
    const Rule further = grammar_.sequence({comma_, pair});
    tail = grammar_.sequence({member.is_required ? further : grammar_.optional(further), tail});
  }
  return enclose('{', grammar_.choice(starts), '}',
                 std::ranges::none_of(members, &Member::is_required));
}

Rule Notation::map(Rule value) {
  const Rule pair = grammar_.sequence({any_key_, colon_, value});
  return enclose('{', grammar_.sequence({pair, grammar_.repeat(grammar_.sequence({comma_, pair}))}),
                 '}', true);
}

Rule Notation::key(std::string_view name) {
  return style_ == Style::call && can_be_bare(name) ? grammar_.text(name)
                                                    : string(characters(name));
}

Rule Notation::enclose(char open, Rule inside, char close, bool may_be_empty) {
  const Rule spaced = grammar_.sequence({gap_, inside, gap_});
  return grammar_.sequence({grammar_.symbol(open),
                            may_be_empty ? grammar_.optional(spaced) : spaced,
                            grammar_.symbol(close)});
}

}  // namespace carat
