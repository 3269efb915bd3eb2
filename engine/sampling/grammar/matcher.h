// The pushdown automaton that follows a grammar.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

#include "engine/sampling/grammar/grammar.h"

namespace carat {

/// A nondeterministic pushdown automaton, which follows the parses of a grammar side by side. A
/// parse is a stack of frames, and a state is a set of such stacks. Both are interned when first
/// met, as in a lazy DFA, so backtracking costs nothing and no state is computed twice.
///
/// It follows a limited number of parses and drops any more. Each parse can be completed on its
/// own, so that narrows what may be written, but never lets invalid text through or gets stuck.
class Matcher {
 public:
  using State = int;
  static constexpr State start = 0;
  static constexpr int most_parses = 1024;

  /// `grammar` outlives it. Its productive rules must have been found, and `rule` must be one.
  Matcher(const Grammar& grammar, Rule rule);

  /// Returns a matcher whose `start` is this one's `state`, and which has forgotten all else.
  Matcher restarted_at(State state, int max_parses) const;

  const SymbolSet& next_symbols(State state) const { return states_[state].next; }

  /// Takes one of the `next_symbols`.
  State step(State state, Symbol symbol);

  /// Whether every byte leaves the state as it is.
  bool takes_any_text(State state);

  int max_parses() const { return max_parses_; }

  /// About how many frames it has visited, which measures both its time and its memory.
  std::int64_t work() const { return work_; }

 private:
  using FrameId = int;
  static constexpr FrameId done = -1;

  struct Frame {
    Rule rule;
    /// The parts, repetitions or characters matched so far. For a list, an index into `written_`.
    int progress;
    FrameId parent;  ///< what follows the rule
    State visited_for = -1;
  };

  /// The members that a list has so far.
  struct Written {
    bool operator==(const Written&) const = default;

    std::vector<bool> has_entry;
    int entries = 0;
    int required = 0;
    int others = 0;
  };

  struct StateInfo {
    std::vector<FrameId> parses;
    std::vector<FrameId> waiting = {};  ///< the frames to which they lead, which wait for a symbol
    SymbolSet next = {};
    std::optional<bool> takes_any_text = {};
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
    std::size_t operator()(const Written& written) const {
      return std::hash<std::vector<bool>>()(written.has_entry) + written.others;
    }
  };

  explicit Matcher(const Grammar* grammar, int max_parses);

  FrameId frame(Rule rule, int progress, FrameId parent);
  int intern(const Written& written);
  State state_of(const std::vector<FrameId>& parses);
  void descend(FrameId id);
  void enter(Rule rule, FrameId then);
  void follow_edges(const Frame& from);
  void continue_list(FrameId id);
  bool takes_member(const Frame& owner, int first, int end) const;
  FrameId with_member(Frame owner, int member);

  const Grammar* grammar_;
  int max_parses_;
  std::vector<Frame> frames_;
  std::unordered_map<std::array<int, 3>, FrameId, Hash> frame_ids_;
  std::vector<Written> written_;
  std::unordered_map<Written, int, Hash> written_ids_;
  std::vector<StateInfo> states_;
  std::unordered_map<std::vector<FrameId>, State, Hash> state_ids_;
  std::vector<Transition> transition_cache_;  ///< direct-mapped
  std::vector<FrameId> parses_;
  std::vector<FrameId> pending_;  ///< the frames still to be visited for a new state
  std::int64_t work_ = 0;
};

}  // namespace carat
