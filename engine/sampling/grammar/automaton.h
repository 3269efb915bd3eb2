// Finite automata over Unicode characters. They describe the strings that a schema allows, since
// unlike grammars they can be intersected and complemented.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <limits>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace carat {

/// Is thrown within the schema compiler when an automaton or the whole work grows too large.
struct TooComplex {};

/// Bounds the time and the memory that the schemas of one request take to compile.
class WorkBudget {
 public:
  void spend(std::size_t steps) {
    spent_ += steps;
    if (is_spent()) throw TooComplex();
  }

  bool is_spent() const { return spent_ > limit; }

 private:
  // A plain property takes fewer than 100 steps.
  static constexpr std::size_t limit = 1 << 23;

  std::size_t spent_ = 0;
};

class CharacterSet {
 public:
  using Range = std::pair<char32_t, char32_t>;  ///< inclusive

  CharacterSet() = default;
  /// The ranges may overlap and come in any order.
  explicit CharacterSet(std::vector<Range> ranges);
  CharacterSet(std::initializer_list<Range> ranges) : CharacterSet(std::vector(ranges)) {}

  static CharacterSet of(char32_t character) { return {{character, character}}; }
  /// All the code points but the surrogates.
  static const CharacterSet& all();

  CharacterSet operator|(const CharacterSet& other) const;
  CharacterSet operator&(const CharacterSet& other) const;
  CharacterSet operator~() const;
  bool operator==(const CharacterSet&) const = default;

  bool empty() const { return ranges_.empty(); }
  bool contains(char32_t character) const;
  const std::vector<Range>& ranges() const { return ranges_; }

 private:
  std::vector<Range> ranges_;  ///< ascending, with gaps between them
};

/// A nondeterministic finite automaton (NFA), which starts in state 0.
class Automaton {
 public:
  static constexpr int unreachable = std::numeric_limits<int>::max();

  struct Edge {
    CharacterSet characters;  ///< empty for an epsilon edge
    int to;
  };

  struct State {
    std::vector<Edge> edges;
    bool is_accepting = false;
  };

  /// It accepts nothing yet. `budget` pays for it and all that is made from it, and outlives them.
  explicit Automaton(WorkBudget& budget) : budget_(&budget), states_(1) {}

  /// Accepts these UTF-8 texts.
  static Automaton of_texts(std::span<const std::string_view> texts, WorkBudget& budget);
  /// Accepts the texts of `min` to `max` characters, where `unreachable` sets no limit.
  static Automaton of_lengths(int min, int max, WorkBudget& budget);

  // These and the operators throw TooComplex for too large an automaton.
  int add_state();
  void add_edge(int from, CharacterSet characters, int to);
  void accept_at(int state) { states_[state].is_accepting = true; }

  Automaton operator&(const Automaton& other) const;
  Automaton operator~() const;

  bool accepts(std::string_view text) const;
  bool accepts_nothing() const { return distances().front() == unreachable; }

  /// Returns for each state the fewest characters that lead from it to acceptance.
  std::vector<int> distances() const;

  /// Removes the edges after which nothing is accepted.
  void trim();

  const std::vector<State>& states() const { return states_; }
  WorkBudget& budget() const { return *budget_; }

 private:
  std::vector<int> closure(std::vector<int> states) const;
  std::vector<int> after(const std::vector<int>& states, char32_t character) const;
  bool any_accepts(const std::vector<int>& states) const;
  void grow(std::size_t steps);

  WorkBudget* budget_;
  std::vector<State> states_;
  std::size_t size_ = 0;
};

}  // namespace carat
