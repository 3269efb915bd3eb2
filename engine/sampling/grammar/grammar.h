// A context-free grammar over bytes and a few special tokens, and the pushdown automaton that
// matches it.
#pragma once

#include <array>
#include <bitset>
#include <cstddef>
#include <limits>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace carat {

/// A terminal symbol: a byte, or one of the special tokens that are numbered after the bytes.
using Symbol = int;

namespace symbols {
enum : Symbol { quote = 256, call_begin, call_end, channel_begin, channel_end, end, count };
}

using SymbolSet = std::bitset<symbols::count>;

SymbolSet byte_range(int first, int last);
SymbolSet bytes_in(std::string_view list);

/// The index of a rule in its Grammar.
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
    bool is_productive = false;  ///< whether any text matches it
  };

  /// These add a rule. Each throws if the grammar has grown too large.
  Rule one_of(const SymbolSet& set);
  Rule symbol(Symbol symbol);
  Rule text(std::string_view bytes);
  Rule sequence(std::vector<Rule> parts);
  Rule choice(std::vector<Rule> options);
  Rule repeat(Rule part, int min = 0, int max = unbounded);
  Rule optional(Rule part) { return repeat(part, 0, 1); }
  Rule empty() { return sequence({}); }
  Rule never() { return choice({}); }

  /// Gives a choice one more option. This is how a rule becomes recursive.
  void extend(Rule choice, Rule option) { rules_[choice].parts.push_back(option); }

  /// Marks the rules that some text matches. A Matcher enters no other, so it is never stuck.
  void find_productive_rules();

  const Definition& operator[](Rule rule) const { return rules_[rule]; }

 private:
  Rule add(Definition definition);

  std::vector<Definition> rules_;
  std::size_t parts_ = 0;
  std::array<Rule, symbols::count> symbol_rules_ = {};  ///< one more than each symbol's own rule
};

/// A nondeterministic pushdown automaton, which follows every parse of a grammar at once. A parse
/// is a stack of frames, and a state is a set of such stacks. Both are interned when first met, as
/// in a lazy DFA, so backtracking costs nothing and no state is computed twice.
class Matcher {
 public:
  using State = int;
  static constexpr State start = 0;

  /// `find_productive_rules` must have been called, and `rule` must be productive.
  Matcher(Grammar grammar, Rule rule);

  const SymbolSet& next_symbols(State state) const { return states_[state].next; }

  /// Takes one of the `next_symbols`. Throws if the grammar is too ambiguous to follow.
  State step(State state, Symbol symbol);

  /// Whether every byte leaves the state as it is.
  bool takes_any_text(State state);

 private:
  using FrameId = int;
  static constexpr FrameId done = -1;

  struct Frame {
    Rule rule;
    int progress;    ///< parts of a sequence, or repetitions, matched so far
    FrameId parent;  ///< what follows the rule
    State visited_for = -1;
  };

  struct StateInfo {
    std::vector<FrameId> waiting;  ///< the frames that wait for a symbol
    SymbolSet next;
    std::optional<bool> takes_any_text;
  };

  struct Transition {
    State from = -1;
    Symbol symbol = 0;
    State to = 0;
  };

  struct Hash {
    template <typename Numbers>
    std::size_t operator()(const Numbers& numbers) const {
      std::size_t hash = 0;
      for (const int number : numbers) hash = hash * 1'000'003 + number;
      return hash;
    }
  };

  FrameId frame(Rule rule, int progress, FrameId parent);
  State state_after(const std::vector<FrameId>& continuations);
  void descend(Frame from, std::vector<FrameId>& pending);

  Grammar grammar_;
  std::vector<Frame> frames_;
  std::unordered_map<std::array<int, 3>, FrameId, Hash> frame_ids_;
  std::vector<StateInfo> states_;
  std::unordered_map<std::vector<FrameId>, State, Hash> state_ids_;
  std::vector<Transition> transition_cache_;  ///< direct-mapped
  std::vector<FrameId> continuations_;
  std::size_t work_ = 0;
};

}  // namespace carat
