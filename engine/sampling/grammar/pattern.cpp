#include "engine/sampling/grammar/pattern.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <utility>
#include <vector>

#include "engine/text/utf8.h"

namespace carat {
namespace {

constexpr int max_group_depth = 64;
constexpr int max_repetitions = 1 << 20;
constexpr int endless = -1;

/// A class of characters in each of the two dialects.
struct CharacterClass {
  static CharacterClass in_both(const CharacterSet& set) { return {set, set}; }

  CharacterClass operator~() const { return {~ecmascript, ~python}; }

  CharacterSet ecmascript;
  CharacterSet python;
};

CharacterClass digit_class() {
  // Unicode's decimal digits come in runs of ten. Those past U+FFFF are covered more coarsely.
  constexpr char32_t zeros[] = {'0',    0x660,  0x6F0,  0x7C0,  0x966,  0x9E6,  0xA66,  0xAE6,
                                0xB66,  0xBE6,  0xC66,  0xCE6,  0xD66,  0xDE6,  0xE50,  0xED0,
                                0xF20,  0x1040, 0x1090, 0x17E0, 0x1810, 0x1946, 0x19D0, 0x1A80,
                                0x1A90, 0x1B50, 0x1BB0, 0x1C40, 0x1C50, 0xA620, 0xA8D0, 0xA900,
                                0xA9D0, 0xA9F0, 0xAA50, 0xABF0, 0xFF10, 0x1FBF0};
  std::vector<CharacterSet::Range> ranges = {{0x104A0, 0x1E959}};
  for (const char32_t zero : zeros) ranges.emplace_back(zero, zero + 9);
  return {{{'0', '9'}}, CharacterSet(ranges)};
}

/// Any character past ASCII is taken for one that Python may count as a letter.
CharacterClass word_class() {
  const CharacterSet ascii = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
  return {ascii, ascii | ~CharacterSet{{0, 0x7F}}};
}

CharacterClass space_class() {
  const CharacterSet common = {{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},
                               {0x1680, 0x1680}, {0x2000, 0x200A}, {0x2028, 0x2029},
                               {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}};
  return {common | CharacterSet::of(0xFEFF), common | CharacterSet{{0x1C, 0x1F}, {0x85, 0x85}}};
}

CharacterClass dot_class() {
  return ~CharacterClass{{{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}, CharacterSet::of('\n')};
}

/// A node of a regular expression's syntax tree.
struct Regex {
  enum class Kind { character, sequence, choice, repeat, begin, end, followed_by, not_followed_by };

  Kind kind;
  std::vector<Regex> parts = {};
  CharacterClass characters = {};
  int min = 0;
  int max = 0;
};

/// Parses by recursive descent, and refuses syntax that the two dialects read differently.
class RegexParser {
 public:
  RegexParser(std::string_view source, WorkBudget& budget)
      : source_(to_code_points(source)), rest_(source_), budget_(budget) {}

  Regex whole() {
    Regex regex = alternatives(0);
    if (!rest_.empty()) throw UnsupportedPattern();
    return regex;
  }

 private:
  using Kind = Regex::Kind;

  bool take(std::u32string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  bool next_is(std::u32string_view any_of) const {
    return !rest_.empty() && any_of.find(rest_.front()) != std::u32string_view::npos;
  }

  char32_t take_character() {
    if (rest_.empty()) throw UnsupportedPattern();
    budget_.spend(8);
    const char32_t character = rest_.front();
    rest_.remove_prefix(1);
    return character;
  }

  Regex alternatives(int depth) {
    if (depth > max_group_depth) throw UnsupportedPattern();
    Regex choice = {Kind::choice};
    do {
      Regex sequence = {Kind::sequence};
      while (!rest_.empty() && !next_is(U"|)")) sequence.parts.push_back(quantified(atom(depth)));
      choice.parts.push_back(std::move(sequence));
      budget_.spend(8 * (1 + choice.parts.back().parts.size()));
    } while (take(U"|"));
    return choice;
  }

  Regex quantified(Regex part) {
    Regex repeat = {.kind = Kind::repeat, .max = endless};
    if (take(U"+")) {
      repeat.min = 1;
    } else if (take(U"?")) {
      repeat.max = 1;
    } else if (next_is_count()) {
      take(U"{");
      repeat.min = count();
      repeat.max = !take(U",") ? repeat.min : next_is(U"}") ? endless : count();
      if (!take(U"}") || (repeat.max != endless && repeat.max < repeat.min))
        throw UnsupportedPattern();
    } else if (!take(U"*")) {
      return part;
    }
    take(U"?");  // being lazy does not change what matches
    repeat.parts.push_back(std::move(part));
    return repeat;
  }

  /// Any other brace stands for itself.
  bool next_is_count() const {
    if (!next_is(U"{")) return false;
    const std::size_t end = rest_.find_first_not_of(U"0123456789,", 1);
    return end > 1 && end < rest_.size() && rest_[end] == '}';
  }

  int count() {
    if (!next_is(U"0123456789")) throw UnsupportedPattern();
    int value = 0;
    while (next_is(U"0123456789")) {
      value = value * 10 + static_cast<int>(take_character() - '0');
      if (value > max_repetitions) throw TooComplex();
    }
    return value;
  }

  Regex atom(int depth) {
    if (next_is(U"*+?") || next_is_count()) throw UnsupportedPattern();
    if (take(U"^")) return {Kind::begin};
    if (take(U"$")) return {Kind::end};
    if (take(U"(")) return group(depth);
    return {Kind::character, {}, take(U"[") ? bracket() : take(U".") ? dot_class() : member()};
  }

  Regex group(int depth) {
    Regex group = {take(U"?=")   ? Kind::followed_by
                   : take(U"?!") ? Kind::not_followed_by
                                 : Kind::sequence};
    if (group.kind == Kind::sequence && !take(U"?:") && (take(U"?<") || take(U"?P<"))) {
      while (!take(U">")) {
        if (!word_class().ecmascript.contains(take_character())) throw UnsupportedPattern();
      }
    }
    group.parts.push_back(alternatives(depth + 1));
    if (!take(U")")) throw UnsupportedPattern();
    return group;
  }

  /// Reads a character or an escape.
  CharacterClass member() {
    if (!take(U"\\")) return CharacterClass::in_both(CharacterSet::of(take_character()));
    const char32_t letter = take_character();
    if (letter == 'd' || letter == 'D') return letter == 'd' ? digit_class() : ~digit_class();
    if (letter == 'w' || letter == 'W') return letter == 'w' ? word_class() : ~word_class();
    if (letter == 's' || letter == 'S') return letter == 's' ? space_class() : ~space_class();
    return CharacterClass::in_both(CharacterSet::of(escaped(letter)));
  }

  char32_t escaped(char32_t letter) {
    if (letter == 'x' || letter == 'u') return hexadecimal(letter == 'x' ? 2 : 4);
    if (const std::size_t at = std::u32string_view(U"tnvfr").find(letter); at != std::string::npos)
      return '\t' + at;
    if (letter != '_' && word_class().ecmascript.contains(letter)) throw UnsupportedPattern();
    return letter;
  }

  char32_t hexadecimal(int digits) {
    char32_t value = 0;
    for (int i = 0; i < digits; ++i) {
      const std::size_t at = std::u32string_view(U"0123456789abcdefABCDEF").find(take_character());
      if (at == std::string::npos) throw UnsupportedPattern();
      value = value * 16 + (at < 16 ? at : at - 6);
    }
    if (!CharacterSet::all().contains(value)) throw UnsupportedPattern();
    return value;
  }

  static std::optional<char32_t> only(const CharacterClass& members) {
    const std::vector<CharacterSet::Range>& ranges = members.ecmascript.ranges();
    if (ranges.size() != 1 || ranges[0].first != ranges[0].second) return {};
    return ranges[0].first;
  }

  CharacterClass bracket() {
    const bool is_negated = take(U"^");
    // To ECMAScript this ends an empty class, and to Python it is a member.
    if (next_is(U"]")) throw UnsupportedPattern();
    std::vector<CharacterSet::Range> ecmascript;
    std::vector<CharacterSet::Range> python;
    while (!take(U"]")) {
      if (rest_.starts_with(U"[:") && rest_.size() > 2 && rest_[2] >= 'a' && rest_[2] <= 'z')
        throw UnsupportedPattern();  // a POSIX class
      CharacterClass next = member();
      if (const auto first = only(next); first && !rest_.starts_with(U"-]") && take(U"-")) {
        const std::optional<char32_t> last = only(member());
        if (!last || *last < *first) throw UnsupportedPattern();
        next = CharacterClass::in_both(CharacterSet{{*first, *last}} & CharacterSet::all());
      }
      std::ranges::copy(next.ecmascript.ranges(), std::back_inserter(ecmascript));
      std::ranges::copy(next.python.ranges(), std::back_inserter(python));
    }
    const CharacterClass all = {CharacterSet(ecmascript), CharacterSet(python)};
    return is_negated ? ~all : all;
  }

  std::u32string source_;
  std::u32string_view rest_;
  WorkBudget& budget_;
};

/// Thompson's construction, for the strings that match in both dialects or in either.
class RegexCompiler {
 public:
  static Automaton compile(Regex regex, bool in_both, WorkBudget& budget) {
    std::vector<Regex> lookaheads = take_lookaheads(regex);
    Automaton automaton = RegexCompiler(in_both, budget).search(regex);
    for (Regex& lookahead : lookaheads) {
      const bool is_negative = lookahead.kind == Kind::not_followed_by;
      const Regex anchored = {Kind::sequence, {{Kind::begin}, std::move(lookahead.parts.front())}};
      const Automaton ahead = RegexCompiler(in_both != is_negative, budget).search(anchored);
      automaton = automaton & (is_negative ? ~ahead : ahead);
    }
    return automaton;
  }

 private:
  using Kind = Regex::Kind;

  // Until they are resolved, the anchors are edges with characters that no text has.
  static constexpr char32_t begin_anchor = 0x110000;
  static constexpr char32_t end_anchor = 0x110001;

  RegexCompiler(bool in_both, WorkBudget& budget) : in_both_(in_both), nfa_(budget) {}

  /// Removes the lookaheads that stand beside a leading `^`. Each is a pattern for the whole
  /// string.
  static std::vector<Regex> take_lookaheads(Regex& regex) {
    if (regex.parts.size() != 1) return {};
    std::vector<Regex>& parts = regex.parts.front().parts;
    const auto end = std::ranges::find_if(parts, [](const Regex& part) {
      return part.kind != Kind::begin && part.kind != Kind::followed_by &&
             part.kind != Kind::not_followed_by;
    });
    if (std::ranges::count(parts.begin(), end, Kind::begin, &Regex::kind) == 0) return {};
    std::vector<Regex> lookaheads;
    for (auto part = parts.begin(); part != end; ++part) {
      if (part->kind != Kind::begin) lookaheads.push_back(std::exchange(*part, {Kind::begin}));
    }
    return lookaheads;
  }

  Automaton search(const Regex& regex) {
    nfa_.add_edge(0, CharacterSet::all(), 0);
    const int last = step(append(regex, step(0, {})), {});
    nfa_.add_edge(last, CharacterSet::all(), last);
    nfa_.accept_at(last);
    return without_anchors();
  }

  int step(int from, const CharacterSet& characters) {
    const int to = nfa_.add_state();
    nfa_.add_edge(from, characters, to);
    return to;
  }

  /// Adds the paths for `regex` that leave `from`, none of which returns to it. Returns their end.
  int append(const Regex& regex, int from) {
    nfa_.budget().spend(1);
    switch (regex.kind) {
      case Kind::character: {
        const auto& [ecmascript, python] = regex.characters;
        const CharacterSet set = in_both_ ? ecmascript & python : ecmascript | python;
        return set.empty() ? nfa_.add_state() : step(from, set);
      }
      case Kind::sequence:
        for (const Regex& part : regex.parts) from = append(part, from);
        return from;
      case Kind::choice: {
        if (regex.parts.size() == 1) return append(regex.parts.front(), from);
        const int end = nfa_.add_state();
        for (const Regex& part : regex.parts) nfa_.add_edge(append(part, from), {}, end);
        return end;
      }
      case Kind::repeat:
        return append_repeat(regex, from);
      case Kind::begin:
        return step(from, CharacterSet::of(begin_anchor));
      case Kind::end: {
        // In Python it also matches before a last newline.
        const int before = step(from, {});
        if (!in_both_) nfa_.add_edge(from, CharacterSet::of('\n'), before);
        return step(before, CharacterSet::of(end_anchor));
      }
      default:
        throw UnsupportedPattern();
    }
  }

  int append_repeat(const Regex& repeat, int from) {
    const Regex& part = repeat.parts.front();
    const int end = nfa_.add_state();
    const int copies = repeat.max == endless ? std::max(repeat.min - 1, 0) : repeat.max;
    for (int done = 0; done < copies; ++done) {
      if (done >= repeat.min) nfa_.add_edge(from, {}, end);
      from = append(part, from);
    }
    if (repeat.max == endless) {
      if (repeat.min == 0) nfa_.add_edge(from, {}, end);
      const int loop = step(from, {});
      from = append(part, loop);
      nfa_.add_edge(from, {}, loop);
    }
    nfa_.add_edge(from, {}, end);
    return end;
  }

  /// Pairs each state with whether a character has been read, and whether `$` has been passed.
  Automaton without_anchors() const {
    using Position = std::array<int, 3>;
    Automaton result(nfa_.budget());
    std::vector<Position> positions = {{}};
    std::map<Position, int> numbers = {{{}, 0}};
    for (int from = 0; from < std::ssize(positions); ++from) {
      const auto link = [&](const CharacterSet& characters, const Position& to) {
        const auto [entry, is_new] = numbers.try_emplace(to, 0);
        if (is_new) {
          entry->second = result.add_state();
          positions.push_back(to);
        }
        result.add_edge(from, characters, entry->second);
      };
      const auto [state, has_begun, has_ended] = positions[from];
      if (nfa_.states()[state].is_accepting) result.accept_at(from);
      for (const auto& [characters, to] : nfa_.states()[state].edges) {
        if (characters.contains(end_anchor)) {
          link({}, {to, has_begun, 1});
        } else if (characters.empty() || characters.contains(begin_anchor)) {
          if (characters.empty() || !has_begun) link({}, {to, has_begun, has_ended});
        } else if (!has_ended) {
          link(characters, {to, 1, 0});
        }
      }
    }
    result.trim();
    return result;
  }

  bool in_both_;
  Automaton nfa_;
};

Automaton compile_pattern(std::string_view source, bool in_both, WorkBudget& budget) {
  return RegexCompiler::compile(RegexParser(source, budget).whole(), in_both, budget);
}

}  // namespace

Pattern::Pattern(std::string_view source, WorkBudget& budget)
    : source_(source), matching_(compile_pattern(source, true, budget)) {}

const Automaton& Pattern::possibly_matching() const {
  if (!possibly_matching_) possibly_matching_ = compile_pattern(source_, false, matching_.budget());
  return *possibly_matching_;
}

const Automaton& Pattern::failing() const {
  if (!failing_) failing_ = ~possibly_matching();
  return *failing_;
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
  const std::string word = R"([\w!#$%&'*+/=?^`{|}~-]+)";
  const std::string label = "[a-zA-Z0-9]+(-+[a-zA-Z0-9]+)*";
  // Eight groups, or fewer with "::" among them.
  const std::string group = hex + "{1,4}";
  const auto groups = [&](int min, int max) {
    if (max == 0) return std::string();
    return fmt::format("({0}(:{0}){{{1},{2}}}){3}", group, std::max(min - 1, 0), max - 1,
                       min == 0 ? "?" : "");
  };
  std::string ipv6 = groups(8, 8);
  for (int before = 0; before < 8; ++before)
    ipv6 += "|" + groups(before, before) + "::" + groups(0, 7 - before);
  const std::pair<std::string_view, std::string> patterns[] = {
      {"date", date},
      {"time", time},
      {"date-time", date + "T" + time},
      {"ipv4", octet + R"((\.)" + octet + "){3}"},
      {"ipv6", "(" + ipv6 + ")"},
      {"email", word + R"((\.)" + word + ")*@" + label + R"((\.)" + label + ")*"},
      {"uuid", hex + "{8}(-" + hex + "{4}){3}-" + hex + "{12}"},
  };
  for (const auto& [name, pattern] : patterns) {
    if (name == format) return "^" + pattern + "$";
  }
  return {};
}

}  // namespace carat
