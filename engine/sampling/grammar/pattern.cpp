#include "engine/sampling/grammar/pattern.h"

#include <charconv>
#include <cstdint>
#include <string>
#include <utility>

#include "engine/text/utf8.h"

namespace carat {
namespace {

constexpr int max_group_depth = 64;

struct UnsupportedRegex {};

SymbolSet all_ascii() { return byte_range(0, 0x7F); }

/// Compiles a regular expression by recursive descent. Where dialects differ, as over what `\w`
/// matches beyond ASCII, it allows only what all of them do.
class RegexParser {
 public:
  RegexParser(ValueRules& value_rules, std::string_view pattern)
      : value_rules_(value_rules), grammar_(value_rules.grammar()), rest_(pattern) {}

  Rule whole() {
    const Rule rule = alternatives(0);
    if (!rest_.empty()) throw UnsupportedRegex();
    return rule;
  }

 private:
  bool take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  bool next_is(std::string_view any_of) const {
    return !rest_.empty() && any_of.find(rest_.front()) != std::string_view::npos;
  }

  std::string_view take_character() {
    const std::string_view character = first_character(rest_);
    if (character.empty()) throw UnsupportedRegex();
    rest_.remove_prefix(character.size());
    return character;
  }

  Rule alternatives(int depth) {
    if (depth > max_group_depth) throw UnsupportedRegex();
    std::vector<Rule> options;
    do {
      std::vector<Rule> parts;
      const auto anything = [&] { parts.push_back(grammar_.repeat(value_rules_.any_character())); };
      if (depth == 0 && !take("^")) anything();
      while (!rest_.empty() && !next_is("|)$")) parts.push_back(quantified(atom(depth)));
      if (depth == 0 && !take("$")) anything();
      options.push_back(grammar_.sequence(parts));
    } while (take("|"));
    return grammar_.choice(options);
  }

  Rule quantified(Rule rule) {
    if (take("*")) {
      rule = grammar_.repeat(rule);
    } else if (take("+")) {
      rule = grammar_.repeat(rule, 1);
    } else if (take("?")) {
      rule = grammar_.optional(rule);
    } else if (take("{")) {
      const int min = count();
      const int max = !take(",") ? min : next_is("}") ? Grammar::unbounded : count();
      if (!take("}")) throw UnsupportedRegex();
      rule = grammar_.repeat(rule, min, max);
    }
    take("?");  // being lazy does not change what matches
    return rule;
  }

  int count() {
    std::uint16_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc()) throw UnsupportedRegex();
    rest_.remove_prefix(end - rest_.data());
    return value;
  }

  Rule atom(int depth) {
    if (next_is("^*+?{")) throw UnsupportedRegex();
    if (take("(?:") || take("(")) {
      const Rule group = alternatives(depth + 1);
      if (!take(")")) throw UnsupportedRegex();
      return group;
    }
    if (take("[")) return bracket();
    if (take(".")) return value_rules_.character(all_ascii() & ~bytes_in("\n\r"), true);
    if (take("\\")) return value_rules_.character(escape(), false);
    return value_rules_.characters(take_character());
  }

  SymbolSet escape() {
    const char letter = take_character().front();
    const SymbolSet digits = byte_range('0', '9');
    const SymbolSet word = digits | byte_range('a', 'z') | byte_range('A', 'Z') | bytes_in("_");
    const SymbolSet space = bytes_in(" \t\n\v\f\r");
    if (letter == 'd') return digits;
    if (letter == 'w') return word;
    if (letter == 's') return space;
    if (letter == 'D') return all_ascii() & ~digits;
    if (letter == 'W') return all_ascii() & ~word;
    if (letter == 'S') return byte_range('!', '~');
    if (const std::size_t at = std::string_view("tnvfr").find(letter); at != std::string_view::npos)
      return SymbolSet().set('\t' + at);
    const SymbolSet itself = bytes_in({&letter, 1});
    if ((itself & (word | ~all_ascii())).any()) throw UnsupportedRegex();
    return itself;
  }

  SymbolSet bracket_member() {
    const SymbolSet set = take("\\") ? escape() : bytes_in(take_character());
    if ((set & ~all_ascii()).any()) throw UnsupportedRegex();
    return set;
  }

  static int only(const SymbolSet& set) {
    if (set.count() != 1) throw UnsupportedRegex();
    int byte = 0;
    while (!set[byte]) ++byte;
    return byte;
  }

  Rule bracket() {
    const bool is_negated = take("^");
    SymbolSet set;
    bool has_class = false;  // such as \w
    while (!take("]")) {
      const SymbolSet member = bracket_member();
      has_class |= member.count() > 1;
      const bool is_range = !rest_.starts_with("-]") && member.count() == 1 && take("-");
      set |= is_range ? byte_range(only(member), only(bracket_member())) : member;
    }
    if (!is_negated) return value_rules_.character(set, false);
    return value_rules_.character((byte_range(' ', '~') | bytes_in("\t\n\r")) & ~set, !has_class);
  }

  ValueRules& value_rules_;
  Grammar& grammar_;
  std::string_view rest_;
};

}  // namespace

std::optional<Rule> pattern_rule(ValueRules& value_rules, std::string_view pattern) {
  try {
    return RegexParser(value_rules, pattern).whole();
  } catch (const UnsupportedRegex&) {
    return {};
  }
}

std::optional<std::string> format_pattern(std::string_view format) {
  const std::string by_four = "(0[48]|[2468][048]|[13579][26])";
  const std::string leap_day = R"((\d\d)" + by_four + "|" + by_four + "00)-02-29";
  const std::string date = R"(([1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|)"
                           "(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|" +
                           leap_day + ")";
  const std::string minute = R"(([01]\d|2[0-3]):[0-5]\d)";
  const std::string time = minute + R"(:[0-5]\d(\.\d{1,9})?(Z|[+-])" + minute + ")";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string hex = "[0-9a-fA-F]";
  const std::pair<std::string_view, std::string> patterns[] = {
      {"date", date},
      {"time", time},
      {"date-time", date + "T" + time},
      {"ipv4", octet + R"((\.)" + octet + "){3}"},
      {"uuid", hex + "{8}(-" + hex + "{4}){3}-" + hex + "{12}"},
  };
  for (const auto& [name, pattern] : patterns) {
    if (name == format) return "^" + pattern + "$";
  }
  return {};
}

}  // namespace carat
