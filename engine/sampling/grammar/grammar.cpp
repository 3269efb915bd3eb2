#include "engine/sampling/grammar/grammar.h"

#include <algorithm>
#include <utility>

#include "carat/error.h"

namespace carat {
namespace {

using Form = Grammar::Form;

// A property takes about 40 parts, so this is room for some 25,000.
constexpr std::size_t max_parts = 1 << 20;

// Frames visited for one answer, which bounds its time and memory. Only new states count, and a
// character of a string with a limit on its length takes about 30.
constexpr std::size_t max_work = 1 << 22;

// Room for 30 states, which is about as many as the tokens tried at one position pass through.
constexpr std::size_t transition_cache_slots = 8192;

}  // namespace

SymbolSet byte_range(int first, int last) {
  SymbolSet set;
  for (int byte = first; byte <= last; ++byte) set.set(byte);
  return set;
}

SymbolSet bytes_in(std::string_view list) {
  SymbolSet set;
  for (const unsigned char byte : list) set.set(byte);
  return set;
}

Rule Grammar::one_of(const SymbolSet& set) { return add({.form = Form::set, .set = set}); }

Rule Grammar::symbol(Symbol symbol) {
  if (symbol_rules_[symbol] == 0) symbol_rules_[symbol] = one_of(SymbolSet().set(symbol)) + 1;
  return symbol_rules_[symbol] - 1;
}

Rule Grammar::text(std::string_view bytes) {
  std::vector<Rule> parts;
  for (const unsigned char byte : bytes) parts.push_back(symbol(byte));
  return sequence(std::move(parts));
}

Rule Grammar::sequence(std::vector<Rule> parts) { return add({Form::sequence, std::move(parts)}); }

Rule Grammar::choice(std::vector<Rule> options) { return add({Form::choice, std::move(options)}); }

Rule Grammar::repeat(Rule part, int min, int max) {
  return min > max ? never() : add({.form = Form::repeat, .parts = {part}, .min = min, .max = max});
}

Rule Grammar::add(Definition definition) {
  parts_ += 1 + definition.parts.size();
  if (parts_ > max_parts) throw Error("the schemas are too large to enforce");
  rules_.push_back(std::move(definition));
  return static_cast<Rule>(rules_.size() - 1);
}

// A rule comes after its parts unless it is recursive, so few passes are needed.
void Grammar::find_productive_rules() {
  const auto is_productive = [&](Rule rule) { return rules_[rule].is_productive; };
  for (bool changed = true; std::exchange(changed, false);) {
    for (Definition& rule : rules_) {
      if (rule.is_productive) continue;
      switch (rule.form) {
        case Form::set:
          rule.is_productive = rule.set.any();
          break;
        case Form::sequence:
          rule.is_productive = std::ranges::all_of(rule.parts, is_productive);
          break;
        case Form::choice:
          rule.is_productive = std::ranges::any_of(rule.parts, is_productive);
          break;
        case Form::repeat:
          rule.is_productive = rule.min == 0 || is_productive(rule.parts.front());
          break;
      }
      changed |= rule.is_productive;
    }
  }
}

Matcher::Matcher(Grammar grammar, Rule rule)
    : grammar_(std::move(grammar)), transition_cache_(transition_cache_slots) {
  state_after({frame(rule, 0, done)});
}

Matcher::State Matcher::step(State state, Symbol symbol) {
  Transition& recent =
      transition_cache_[(std::size_t{symbols::count} * state + symbol) % transition_cache_slots];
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
  StateInfo info;
  for (std::vector<FrameId> pending = continuations; !pending.empty();) {
    const FrameId id = pending.back();
    pending.pop_back();
    if (++work_ > max_work)
      throw Error("the schema is too ambiguous to enforce: too many alternatives begin alike");
    if (id == done || std::exchange(frames_[id].visited_for, state) == state) continue;
    const Grammar::Definition& rule = grammar_[frames_[id].rule];
    if (rule.form == Form::set) {
      info.waiting.push_back(id);
      info.next |= rule.set;
    } else {
      descend(frames_[id], pending);
    }
  }
  states_.push_back(std::move(info));
  state_ids_.emplace(continuations, state);
  return state;
}

/// Adds the frames that `from` leads to without taking a symbol.
void Matcher::descend(Frame from, std::vector<FrameId>& pending) {
  const Grammar::Definition& rule = grammar_[from.rule];
  const auto enter = [&](Rule part, FrameId then) {
    if (grammar_[part].is_productive) pending.push_back(frame(part, 0, then));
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
