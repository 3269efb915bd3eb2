#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <unordered_map>
#include <vector>

#include "engine/sampling/grammar/grammar.h"

namespace carat {

/// Follows a grammar one symbol at a time, down every path at once. A path is a stack of frames,
/// and a state is a set of paths. Both are numbered as they are first met, so trying a token and
/// taking it back costs nothing, and a state that comes again is not worked out again.
class Matcher {
 public:
  using State = int;
  static constexpr State start = 0;

  /// The grammar is settled, and `rule` can end.
  Matcher(Grammar grammar, Rule rule);

  const SymbolSet& next_symbols(State state) const { return states_[state].next; }

  /// `symbol` is one of those. Throws if the grammar is so ambiguous that the paths get out of
  /// hand.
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

  struct Paths {
    std::vector<FrameId> waiting;  ///< each for a symbol of its set
    SymbolSet next;
    std::optional<bool> takes_any_text;
  };

  struct Step {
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
  std::vector<Paths> states_;
  std::unordered_map<std::vector<FrameId>, State, Hash> state_ids_;
  std::vector<Step> recent_steps_;  ///< each in the one slot that its hash gives it
  std::vector<FrameId> continuations_;
  std::size_t work_ = 0;
};

}  // namespace carat
