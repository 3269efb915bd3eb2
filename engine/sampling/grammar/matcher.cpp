#include "engine/sampling/grammar/matcher.h"

#include <algorithm>
#include <utility>

namespace carat {
namespace {

using Form = Grammar::Form;

// These bound the frames visited for one state. An ordinary parse takes fewer than 16, and the
// widest node of a trie about 1,000.
constexpr int work_per_parse = 32;
constexpr int work_per_state = 2048;

// Room for 30 states, which is about as many as the tokens tried at one position pass through.
constexpr std::size_t transition_cache_slots = 8192;

}  // namespace

Matcher::Matcher(const Grammar* grammar, int max_parses)
    : grammar_(grammar), max_parses_(max_parses), transition_cache_(transition_cache_slots) {
  intern({});  // so that a list with a progress of 0 is empty
}

Matcher::Matcher(const Grammar& grammar, Rule rule) : Matcher(&grammar, most_parses) {
  state_of({frame(rule, 0, done)});
}

Matcher Matcher::restarted_at(State state, int max_parses) const {
  std::vector<FrameId> parses = states_[state].parses;
  if (std::ssize(parses) > max_parses) parses.resize(max_parses);
  std::erase(parses, done);
  std::vector<bool> is_live(frames_.size());
  for (const FrameId parse : parses) {
    for (FrameId id = parse; id != done && !is_live[id]; id = frames_[id].parent)
      is_live[id] = true;
  }

  // A frame comes after its parent.
  Matcher next(grammar_, max_parses);
  std::vector<FrameId> new_ids(frames_.size());
  for (FrameId id = 0; id < std::ssize(frames_); ++id) {
    if (!is_live[id]) continue;
    const Frame& old = frames_[id];
    const bool is_list = (*grammar_)[old.rule].form == Form::list;
    new_ids[id] = next.frame(old.rule, is_list ? next.intern(written_[old.progress]) : old.progress,
                             old.parent == done ? done : new_ids[old.parent]);
  }
  for (FrameId& parse : parses) parse = new_ids[parse];
  next.state_of(parses);
  return next;
}

Matcher::State Matcher::step(State state, Symbol symbol) {
  Transition& recent =
      transition_cache_[(std::size_t{symbols::count} * state + symbol) % transition_cache_slots];
  if (recent.from == state && recent.symbol == symbol) return recent.to;

  parses_.clear();
  for (const FrameId id : states_[state].waiting) {
    if ((*grammar_)[frames_[id].rule].set[symbol]) parses_.push_back(frames_[id].parent);
  }
  work_ += std::ssize(states_[state].waiting) / 16;
  std::ranges::sort(parses_);
  parses_.erase(std::unique(parses_.begin(), parses_.end()), parses_.end());
  if (std::ssize(parses_) > max_parses_) parses_.resize(max_parses_);
  recent = {state, symbol, state_of(parses_)};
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

int Matcher::intern(const Written& written) {
  const auto [entry, is_new] = written_ids_.try_emplace(written, static_cast<int>(written_.size()));
  if (is_new) written_.push_back(written);
  work_ += std::ssize(written.has_entry) / 256;
  return entry->second;
}

Matcher::State Matcher::state_of(const std::vector<FrameId>& parses) {
  if (const auto known = state_ids_.find(parses); known != state_ids_.end()) return known->second;

  const auto state = static_cast<State>(states_.size());
  StateInfo info = {parses};
  const std::int64_t work_limit = work_ + work_per_state + work_per_parse * max_parses_;
  for (pending_ = parses; !pending_.empty() && (++work_ < work_limit || info.waiting.empty());) {
    const FrameId id = pending_.back();
    pending_.pop_back();
    if (id == done || std::exchange(frames_[id].visited_for, state) == state) continue;
    const Grammar::Definition& rule = (*grammar_)[frames_[id].rule];
    if (rule.form == Form::set) {
      info.waiting.push_back(id);
      info.next |= rule.set;
    } else {
      descend(id);
    }
  }
  work_ += std::ssize(pending_);
  states_.push_back(std::move(info));
  state_ids_.emplace(parses, state);
  return state;
}

/// Adds the frames that a frame leads to without taking a symbol.
void Matcher::descend(FrameId id) {
  const Frame from = frames_[id];
  const Grammar::Definition& rule = (*grammar_)[from.rule];
  switch (rule.form) {
    case Form::set:
      break;
    case Form::sequence:
      if (rule.parts.empty()) return pending_.push_back(from.parent);
      enter(rule.parts[from.progress], from.progress + 1 == std::ssize(rule.parts)
                                           ? from.parent
                                           : frame(from.rule, from.progress + 1, from.parent));
      break;
    case Form::choice:
      for (const Rule option : rule.parts) enter(option, from.parent);
      break;
    case Form::repeat: {
      // With no upper limit, counting past the lower one would only make states differ.
      const bool counts = rule.max != Grammar::unbounded || from.progress < rule.min;
      if (from.progress < rule.max)
        enter(rule.parts.front(), frame(from.rule, from.progress + (counts ? 1 : 0), from.parent));
      if (from.progress >= rule.min) pending_.push_back(from.parent);
      break;
    }
    case Form::state:
      follow_edges(from);
      break;
    case Form::list:
      continue_list(id);
      break;
    // Each of these two is the last part of all the rules between it and its list, so the list's
    // frame is its parent.
    case Form::guard:
      if (takes_member(frames_[from.parent], rule.min, rule.max))
        enter(rule.parts.front(), from.parent);
      break;
    case Form::member:
      enter(rule.parts.front(), with_member(frames_[from.parent], rule.min));
      break;
  }
}

void Matcher::enter(Rule rule, FrameId then) {
  if ((*grammar_)[rule].is_productive) pending_.push_back(frame(rule, 0, then));
}

/// Takes only the edges after which the automaton can still accept within its length.
void Matcher::follow_edges(const Frame& from) {
  const Grammar::Definition& state = (*grammar_)[from.rule];
  for (std::size_t at = 0; at < state.parts.size(); at += 2) {
    const Rule character = state.parts[at];
    const Rule to = state.parts[at + 1];
    const bool counts = character != Grammar::epsilon && state.max != Grammar::unbounded;
    const int length = from.progress + (counts ? 1 : 0);
    if ((*grammar_)[to].min > state.max - length) continue;
    const FrameId next = frame(to, length, from.parent);
    character == Grammar::epsilon ? pending_.push_back(next) : enter(character, next);
  }
  if (state.min == 0) pending_.push_back(from.parent);
}

void Matcher::continue_list(FrameId id) {
  const Frame from = frames_[id];
  const Grammar::List& list = grammar_->list_of((*grammar_)[from.rule]);
  const Written& written = written_[from.progress];
  const bool is_empty = from.progress == 0;
  if (takes_member(from, Grammar::other_member, static_cast<int>(list.rests.size())))
    enter(is_empty ? list.first : list.further, id);
  if (written.required == std::ssize(list.required) &&
      written.entries + std::min(written.others, 1) >= list.options.min) {
    is_empty ? pending_.push_back(from.parent) : enter(list.options.after_last, from.parent);
  }
}

/// Whether a list can take one of the members from `first` up to `end`, and still be completed.
bool Matcher::takes_member(const Frame& owner, int first, int end) const {
  const Grammar::List& list = grammar_->list_of((*grammar_)[owner.rule]);
  const Written& written = written_[owner.progress];
  const int room_after = list.options.max - written.entries - written.others - 1;
  const int missing = static_cast<int>(list.required.size()) - written.required;
  const auto takes = [&](int member) {
    if (member == Grammar::other_member) {
      if (list.options.keeps_required_order && missing > 0) return false;
      return (*grammar_)[list.options.other].is_productive &&
             room_after >= std::max(missing, list.options.min - written.entries - 1);
    }
    if (member < std::ssize(written.has_entry) && written.has_entry[member]) return false;
    if (!list.is_required[member])
      return room_after >= missing && (*grammar_)[list.rests[member]].is_productive;
    return !list.options.keeps_required_order || member == list.required[written.required];
  };
  while (first < end && !takes(first)) ++first;
  return first < end;
}

Matcher::FrameId Matcher::with_member(Frame owner, int member) {
  const Grammar::List& list = grammar_->list_of((*grammar_)[owner.rule]);
  Written written = written_[owner.progress];
  if (member == Grammar::other_member) {
    written.others = list.options.max == Grammar::unbounded ? 1 : written.others + 1;
  } else {
    written.has_entry.resize(list.rests.size());
    written.has_entry[member] = true;
    ++written.entries;
    if (list.is_required[member]) ++written.required;
  }
  return frame(owner.rule, intern(written), owner.parent);
}

}  // namespace carat
