#include "engine/sampling/grammar/value_rules.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <string>

namespace carat {
namespace {

constexpr int max_whole_digits = 18;  // so that any integer fits in 64 bits
constexpr int bounded_decimals = 12;
constexpr int free_decimals = 17;  // all that a double can tell apart

/// A number in units of its last decimal place.
__extension__ using Units = __int128;

Units power_of_ten(int exponent) { return exponent == 0 ? 1 : 10 * power_of_ten(exponent - 1); }

/// Makes rules for the digits of a range of magnitudes that have `decimals` decimal places.
class DigitRules {
 public:
  DigitRules(Grammar& grammar, int decimals) : grammar_(grammar), decimals_(decimals) {}

  Rule between(Units min, Units max) {
    std::vector<Rule> lengths;
    for (int places = decimals_ + 1; places <= decimals_ + max_whole_digits; ++places) {
      const Units shortest = places == decimals_ + 1 ? 0 : power_of_ten(places - 1);
      const Units from = std::max(min, shortest);
      const Units to = std::min(max, power_of_ten(places) - 1);
      if (from <= to) lengths.push_back(last(places, from, to));
    }
    return grammar_.choice(lengths);
  }

 private:
  /// Matches the last `places` digits. Trailing decimals may be left out where zeros would do.
  Rule last(int places, Units min, Units max) {
    if (places == 0) return grammar_.empty();
    const bool is_free = min == 0 && max == power_of_ten(places) - 1;
    if (is_free && free_[places] != 0) return free_[places];

    const Units unit = power_of_ten(places - 1);
    const auto low = static_cast<int>(min / unit);
    const auto high = static_cast<int>(max / unit);
    std::vector<Rule> options;
    const auto add = [&](int first, int final, Units from, Units to) {
      const Rule digit = grammar_.one_of(byte_range('0' + first, '0' + final));
      options.push_back(grammar_.sequence({digit, last(places - 1, from, to)}));
    };
    if (is_free) {
      add(0, 9, 0, unit - 1);
    } else if (low == high) {
      add(low, low, min % unit, max % unit);
    } else {
      add(low, low, min % unit, unit - 1);
      add(low + 1, high - 1, 0, unit - 1);
      add(high, high, 0, max % unit);
    }

    Rule rule = grammar_.choice(options);
    if (places == decimals_) rule = grammar_.sequence({grammar_.symbol('.'), rule});
    if (places <= decimals_ && min == 0) rule = grammar_.optional(rule);
    if (is_free) free_[places] = rule;
    return rule;
  }

  Grammar& grammar_;
  int decimals_;
  std::array<Rule, max_whole_digits + bounded_decimals + 1> free_ = {};
};

/// Returns the smallest number of units that a lower bound admits.
Units min_units(Bound bound, int decimals) {
  const auto limit = static_cast<long double>(power_of_ten(max_whole_digits + decimals));
  long double units = std::clamp(bound.value * power_of_ten(decimals), -limit, limit);
  // 0.1 has no exact binary form, and the product must not land just beside its true value.
  if (std::abs(units - std::round(units)) <= std::abs(units) * 1e-18L) units = std::round(units);
  if (!bound.is_exclusive) return static_cast<Units>(std::ceil(units));
  // Whoever reads a fraction as a double must still find it past the bound.
  const long double margin = decimals > 0 ? std::abs(units) * 1e-15L : 0;
  return static_cast<Units>(std::floor(units + margin)) + 1;
}

Rule any_number(Grammar& g) {
  const Rule digit = g.one_of(byte_range('0', '9'));
  const Rule whole = g.choice(
      {g.symbol('0'),
       g.sequence({g.one_of(byte_range('1', '9')), g.repeat(digit, 0, max_whole_digits - 1)})});
  const Rule fraction = g.sequence({g.symbol('.'), g.repeat(digit, 1, free_decimals)});
  const Rule exponent = g.sequence(
      {g.one_of(bytes_in("eE")), g.optional(g.one_of(bytes_in("+-"))), g.repeat(digit, 1, 2)});
  return g.sequence({g.optional(g.symbol('-')), whole, g.optional(fraction), g.optional(exponent)});
}

using Kind = Json::Kind;

constexpr int max_indentation = 40;
constexpr int max_free_depth = 16;  // of a value that no schema describes

/// Matches a UTF-8 character of two to four bytes, by table 3-7 of the Unicode standard.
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

SymbolSet unescaped() { return byte_range(' ', 0x7F) & ~bytes_in("\"\\"); }

/// Whether CallParser would read the key back if it had no quotes.
bool can_be_bare(std::string_view key) {
  return !key.empty() && key.front() != ' ' && key.front() != '}' &&
         key.find(':') == std::string_view::npos;
}

}  // namespace

Rule number(Grammar& grammar, const NumberRange& range) {
  if (!range.is_integer && !range.min && !range.max) return any_number(grammar);
  const int decimals = range.is_integer ? 0 : bounded_decimals;
  const Units limit = power_of_ten(max_whole_digits + decimals);
  const Units min = range.min ? min_units(*range.min, decimals) : -limit;
  const Units max =
      range.max ? -min_units({-range.max->value, range.max->is_exclusive}, decimals) : limit;

  DigitRules digits(grammar, decimals);
  const Rule negative = digits.between(std::max<Units>(-max, 1), -min);
  return grammar.choice({grammar.sequence({grammar.symbol('-'), negative}),
                         digits.between(std::max<Units>(min, 0), max)});
}

ValueRules::ValueRules(Grammar& grammar, Syntax syntax) : grammar_(grammar), syntax_(syntax) {
  Grammar& g = grammar;
  const bool is_json = syntax == Syntax::json;
  const Rule space = g.optional(g.symbol(' '));
  quote_ = g.symbol(is_json ? Symbol{'"'} : symbols::quote);
  white_space_ = is_json ? json_white_space(g) : g.empty();
  comma_ = g.sequence({g.symbol(','), is_json ? white_space_ : space});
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

std::vector<const Json*> ValueRules::order(const Json& object) const {
  std::vector<const Json*> members = object.sorted();
  if (syntax_ == Syntax::json) std::ranges::sort(members);  // by address, and so as written
  return members;
}

Rule ValueRules::character(const SymbolSet& ascii, bool or_any_other) {
  const SymbolSet plain = syntax_ == Syntax::json ? ascii & unescaped() : ascii;
  std::vector<Rule> options = {grammar_.one_of(plain)};
  for (const char byte : std::string_view("\"\\\n\r\t")) {
    if (ascii[byte] && !plain[byte]) options.push_back(characters({&byte, 1}));
  }
  if (or_any_other) options.push_back(non_ascii_);
  return grammar_.choice(options);
}

Rule ValueRules::characters(std::string_view text) {
  if (syntax_ == Syntax::call) return grammar_.text(text);
  const std::string quoted = to_json_string(text);
  return grammar_.text(std::string_view(quoted).substr(1, quoted.size() - 2));
}

Rule ValueRules::literal(const Json& value) {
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
  return enclose('[', grammar_.sequence({first.front(), tail}), ']', min == 0);
}

// From the back: `tail` is what may follow a member, and `starts` what may come first.
Rule ValueRules::object(std::span<const Member> members) {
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

Rule ValueRules::map(Rule value) {
  const Rule pair = grammar_.sequence({any_key_, colon_, value});
  return enclose('{', grammar_.sequence({pair, grammar_.repeat(grammar_.sequence({comma_, pair}))}),
                 '}', true);
}

Rule ValueRules::key(std::string_view name) {
  return syntax_ == Syntax::call && can_be_bare(name) ? grammar_.text(name)
                                                      : string(characters(name));
}

Rule ValueRules::enclose(char open, Rule inside, char close, bool may_be_empty) {
  const Rule spaced = grammar_.sequence({white_space_, inside, white_space_});
  return grammar_.sequence({grammar_.symbol(open),
                            may_be_empty ? grammar_.optional(spaced) : spaced,
                            grammar_.symbol(close)});
}

}  // namespace carat
