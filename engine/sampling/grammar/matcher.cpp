#include "engine/sampling/grammar/matcher.h"

#include <algorithm>
#include <utility>

#include "carat/error.h"

namespace carat {
namespace {

using Form = Grammar::Form;

// Frames visited for one answer, which bounds its time and memory. Only new states count, and a
// character of a string with a limit on its length takes about 30.
constexpr std::size_t max_work = 1 << 22;

// Room for 30 states, which is about as many as the tokens tried for one draw pass through.
constexpr std::size_t recent_step_slots = 8192;

}  // namespace

Matcher::Matcher(Grammar grammar, Rule rule)
    : grammar_(std::move(grammar)), recent_steps_(recent_step_slots) {
  state_after({frame(rule, 0, done)});
}

Matcher::State Matcher::step(State state, Symbol symbol) {
  Step& recent = recent_steps_[(std::size_t{symbols::count} * state + symbol) % recent_step_slots];
  if (recent.from == state && recent.symbol == symbol) return recent.to;

  continuations_.clear();
  for (const FrameId id : states_[state].waiting) {
    if (grammar_[frames_[id].rule].set[symbol]) continuations_.push_back(frames_[id].parent);
  }
  std::ranges::sort(continuations_);
  continuations_.erase(std::unique(continuations_.begin(), continuations_.end()),
                       continuations_.end());
  recent = {state, symbol, state_after(continuations_)};
  return recent.to;
}

bool Matcher::takes_any_text(State state) {
  if (const std::optional<bool> known = states_[state].takes_any_text) return *known;
  Symbol byte = 0;
  while (byte < 256 && next_symbols(state)[byte] && step(state, byte) == state) ++byte;
  return states_[state].takes_any_text.emplace(byte == 256);
}

Matcher::FrameId Matcher::frame(Rule rule, int progress, FrameId parent) {
  const auto [entry, is_new] =
      frame_ids_.try_emplace({rule, progress, parent}, static_cast<FrameId>(frames_.size()));
  if (is_new) frames_.push_back({rule, progress, parent});
  return entry->second;
}

Matcher::State Matcher::state_after(const std::vector<FrameId>& continuations) {
  if (const auto known = state_ids_.find(continuations); known != state_ids_.end())
    return known->second;

  const auto state = static_cast<State>(states_.size());
  Paths paths;
  for (std::vector<FrameId> pending = continuations; !pending.empty();) {
    const FrameId id = pending.back();
    pending.pop_back();
    if (++work_ > max_work)
      throw Error("the schema is too ambiguous to enforce: too many alternatives begin alike");
    if (id == done || std::exchange(frames_[id].visited_for, state) == state) continue;
    const Grammar::Definition& rule = grammar_[frames_[id].rule];
    if (rule.form == Form::set) {
      paths.waiting.push_back(id);
      paths.next |= rule.set;
    } else {
      descend(frames_[id], pending);
    }
  }
  states_.push_back(std::move(paths));
  state_ids_.emplace(continuations, state);
  return state;
}

/// Adds the frames that `from` leads to without taking a symbol.
void Matcher::descend(Frame from, std::vector<FrameId>& pending) {
  const Grammar::Definition& rule = grammar_[from.rule];
  const auto enter = [&](Rule part, FrameId then) {
    if (grammar_[part].can_end) pending.push_back(frame(part, 0, then));
  };
  if (rule.form == Form::choice) {
    for (const Rule option : rule.parts) enter(option, from.parent);
  } else if (rule.form == Form::repeat) {
    if (from.progress >= rule.min) pending.push_back(from.parent);
    // With no upper limit, counting past the lower one would only make states differ.
    const bool counts = rule.max != Grammar::unbounded || from.progress < rule.min;
    if (from.progress < rule.max)
      enter(rule.parts.front(), frame(from.rule, from.progress + (counts ? 1 : 0), from.parent));
  } else if (rule.parts.empty()) {
    pending.push_back(from.parent);
  } else {
    const bool is_last = from.progress + 1 == std::ssize(rule.parts);
    enter(rule.parts[from.progress],
          is_last ? from.parent : frame(from.rule, from.progress + 1, from.parent));
  }
}

}  // namespace carat
