// A context-free grammar over bytes and a few markers, built from four kinds of rule.
#pragma once

#include <array>
#include <bitset>
#include <limits>
#include <string_view>
#include <vector>

namespace carat {

/// A byte, or one of the markers that follow them.
using Symbol = int;

namespace symbols {
enum : Symbol { quote = 256, call_begin, call_end, channel_begin, channel_end, end, count };
}

using SymbolSet = std::bitset<symbols::count>;

SymbolSet byte_range(int first, int last);
SymbolSet bytes_in(std::string_view list);

using Rule = int;

class Grammar {
 public:
  static constexpr int unbounded = std::numeric_limits<int>::max();

  enum class Form { set, sequence, choice, repeat };

  struct Definition {
    Form form;
    std::vector<Rule> parts = {};
    SymbolSet set = {};
    int min = 0;
    int max = 0;
    bool can_end = false;  ///< whether some text matches it; set by `settle`
  };

  /// Each throws if the grammar has grown too large.
  Rule one_of(const SymbolSet& set);
  Rule symbol(Symbol symbol);
  Rule text(std::string_view bytes);
  Rule sequence(std::vector<Rule> parts);
  Rule choice(std::vector<Rule> options);
  Rule repeat(Rule part, int min = 0, int max = unbounded);
  Rule optional(Rule part) { return repeat(part, 0, 1); }
  Rule empty() { return sequence({}); }
  Rule never() { return choice({}); }

  /// Gives a choice one more option, which is how a rule comes to contain itself.
  void extend(Rule choice, Rule option) { rules_[choice].parts.push_back(option); }

  /// Finds the rules that can end, so that a matcher enters no other and is never stuck.
  void settle();

  const Definition& operator[](Rule rule) const { return rules_[rule]; }

 private:
  Rule add(Definition definition);

  std::vector<Definition> rules_;
  std::size_t parts_ = 0;
  std::array<Rule, symbols::count> singles_ = {};  ///< one more than each symbol's own rule
};

}  // namespace carat
