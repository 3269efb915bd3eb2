#include "engine/sampling/grammar/automaton.h"

#include <algorithm>
#include <deque>
#include <map>
#include <set>

#include "engine/text/utf8.h"

namespace carat {
namespace {

// The steps that one automaton may take to build. This is enough for `.{1,65535}`, and leaves most
// of the budget to the rest of the schema.
constexpr std::size_t max_automaton_steps = 1 << 20;

}  // namespace

CharacterSet::CharacterSet(std::vector<Range> ranges) {
  std::sort(ranges.begin(), ranges.end());
  for (const Range& range : ranges) {
    if (ranges_.empty() || range.first > ranges_.back().second + 1) ranges_.push_back(range);
    ranges_.back().second = std::max(ranges_.back().second, range.second);
  }
}

const CharacterSet& CharacterSet::all() {
  static const CharacterSet set = {{0, 0xD7FF}, {0xE000, 0x10FFFF}};
  return set;
}

CharacterSet CharacterSet::operator|(const CharacterSet& other) const {
  std::vector<Range> both = ranges_;
  both.insert(both.end(), other.ranges_.begin(), other.ranges_.end());
  return CharacterSet(std::move(both));
}

CharacterSet CharacterSet::operator&(const CharacterSet& other) const {
  CharacterSet common;
  auto a = ranges_.begin();
  auto b = other.ranges_.begin();
  while (a != ranges_.end() && b != other.ranges_.end()) {
    const Range overlap = {std::max(a->first, b->first), std::min(a->second, b->second)};
    if (overlap.first <= overlap.second) common.ranges_.push_back(overlap);
    ++(a->second < b->second ? a : b);
  }
  return common;
}

CharacterSet CharacterSet::operator~() const {
  CharacterSet gaps;
  char32_t next = 0;
  for (const auto& [first, last] : ranges_) {
    if (first > next) gaps.ranges_.emplace_back(next, first - 1);
    next = last + 1;
  }
  gaps.ranges_.emplace_back(next, std::numeric_limits<char32_t>::max());
  return gaps & all();
}

bool CharacterSet::contains(char32_t character) const {
  const auto range = std::ranges::lower_bound(ranges_, character, {}, &Range::second);
  return range != ranges_.end() && range->first <= character;
}

Automaton Automaton::of_texts(std::span<const std::string_view> texts, WorkBudget& budget) {
  Automaton trie(budget);
  std::map<std::pair<int, char32_t>, int> children;
  for (const std::string_view text : texts) {
    int state = 0;
    for (const char32_t character : to_code_points(text)) {
      int& child = children[{state, character}];
      if (child == 0) {
        child = trie.add_state();
        trie.add_edge(state, CharacterSet::of(character), child);
      }
      state = child;
    }
    trie.accept_at(state);
  }
  return trie;
}

Automaton Automaton::of_lengths(int min, int max, WorkBudget& budget) {
  Automaton chain(budget);
  const int last = max == unreachable ? min : max;
  for (int length = 0; length <= last; ++length) {
    if (length >= min) chain.accept_at(length);
    if (length < last) chain.add_edge(length, CharacterSet::all(), chain.add_state());
  }
  if (max == unreachable) chain.add_edge(last, CharacterSet::all(), last);
  return chain;
}

int Automaton::add_state() {
  grow(2);
  states_.emplace_back();
  return static_cast<int>(states_.size() - 1);
}

void Automaton::add_edge(int from, CharacterSet characters, int to) {
  grow(1 + characters.ranges().size() / 4);
  states_[from].edges.push_back({std::move(characters), to});
}

void Automaton::grow(std::size_t steps) {
  budget_->spend(steps);
  size_ += steps;
  if (size_ > max_automaton_steps) throw TooComplex();
}

// The product construction.
Automaton Automaton::operator&(const Automaton& other) const {
  Automaton product(*budget_);
  std::vector<std::pair<int, int>> pairs = {{0, 0}};
  std::map<std::pair<int, int>, int> numbers = {{{0, 0}, 0}};
  for (int from = 0; from < std::ssize(pairs); ++from) {
    const auto link = [&](CharacterSet characters, std::pair<int, int> to) {
      const auto [entry, is_new] = numbers.try_emplace(to, 0);
      if (is_new) {
        entry->second = product.add_state();
        pairs.push_back(to);
      }
      product.add_edge(from, std::move(characters), entry->second);
    };
    const auto [a, b] = pairs[from];
    if (states_[a].is_accepting && other.states_[b].is_accepting) product.accept_at(from);
    for (const Edge& theirs : other.states_[b].edges) {
      if (theirs.characters.empty()) link({}, {a, theirs.to});
    }
    for (const Edge& ours : states_[a].edges) {
      if (ours.characters.empty()) link({}, {ours.to, b});
      for (const Edge& theirs : other.states_[b].edges) {
        product.grow(1 +
                     (ours.characters.ranges().size() + theirs.characters.ranges().size()) / 16);
        CharacterSet common = ours.characters & theirs.characters;
        if (!common.empty()) link(std::move(common), {ours.to, theirs.to});
      }
    }
  }
  product.trim();
  return product;
}

// The subset construction, with acceptance reversed.
Automaton Automaton::operator~() const {
  Automaton complement(*budget_);
  std::map<std::vector<int>, int> numbers = {{closure({0}), 0}};
  std::vector<const std::vector<int>*> subsets = {&numbers.begin()->first};
  for (int from = 0; from < std::ssize(subsets); ++from) {
    const std::vector<int>& subset = *subsets[from];
    if (!any_accepts(subset)) complement.accept_at(from);

    // All the characters from one cut up to the next lead to the same subset.
    std::set<char32_t> cuts = {0, CharacterSet::all().ranges().back().second + 1};
    std::size_t num_edges = 0;
    for (const int state : subset) {
      num_edges += states_[state].edges.size();
      for (const Edge& edge : states_[state].edges) {
        for (const auto& [first, last] : edge.characters.ranges()) cuts.insert({first, last + 1});
      }
    }
    complement.grow(cuts.size() * (1 + num_edges / 4));
    std::map<std::vector<int>, std::vector<CharacterSet::Range>> targets;
    for (auto cut = cuts.begin(); std::next(cut) != cuts.end(); ++cut)
      targets[after(subset, *cut)].emplace_back(*cut, *std::next(cut) - 1);

    for (const auto& [target, ranges] : targets) {
      CharacterSet characters = CharacterSet(ranges) & CharacterSet::all();
      if (characters.empty()) continue;
      complement.grow(target.size());
      const auto [entry, is_new] = numbers.try_emplace(target, 0);
      if (is_new) {
        entry->second = complement.add_state();
        subsets.push_back(&entry->first);
      }
      complement.add_edge(from, std::move(characters), entry->second);
    }
  }
  complement.trim();
  return complement;
}

bool Automaton::accepts(std::string_view text) const {
  std::vector<int> states = closure({0});
  for (const char32_t character : to_code_points(text)) {
    if (states.empty()) break;
    states = after(states, character);
  }
  return any_accepts(states);
}

// A breadth-first search backwards, in which an epsilon edge has a length of 0.
std::vector<int> Automaton::distances() const {
  budget_->spend(size_ / 8);
  std::vector<std::vector<std::pair<int, int>>> sources(states_.size());  // with the edges' lengths
  std::deque<std::pair<int, int>> pending;                                // with their distances
  for (int state = 0; state < std::ssize(states_); ++state) {
    if (states_[state].is_accepting) pending.emplace_back(state, 0);
    for (const Edge& edge : states_[state].edges)
      sources[edge.to].emplace_back(state, edge.characters.empty() ? 0 : 1);
  }
  std::vector<int> distances(states_.size(), unreachable);
  while (!pending.empty()) {
    const auto [state, distance] = pending.front();
    pending.pop_front();
    if (distances[state] != unreachable) continue;
    distances[state] = distance;
    for (const auto& [source, length] : sources[state])
      pending.emplace(length == 0 ? pending.begin() : pending.end(), source, distance + length);
  }
  return distances;
}

void Automaton::trim() {
  const std::vector<int> to_acceptance = distances();
  const auto is_dead = [&](const Edge& edge) { return to_acceptance[edge.to] == unreachable; };
  for (State& state : states_) std::erase_if(state.edges, is_dead);
}

/// Returns the states with all to which epsilon edges lead from them, ascending.
std::vector<int> Automaton::closure(std::vector<int> states) const {
  std::set<int> reached;
  while (!states.empty()) {
    const int state = states.back();
    states.pop_back();
    if (!reached.insert(state).second) continue;
    budget_->spend(1 + states_[state].edges.size() / 8);
    for (const Edge& edge : states_[state].edges) {
      if (edge.characters.empty()) states.push_back(edge.to);
    }
  }
  return {reached.begin(), reached.end()};
}

std::vector<int> Automaton::after(const std::vector<int>& states, char32_t character) const {
  std::vector<int> targets;
  for (const int state : states) {
    for (const Edge& edge : states_[state].edges) {
      if (edge.characters.contains(character)) targets.push_back(edge.to);
    }
  }
  return closure(std::move(targets));
}

bool Automaton::any_accepts(const std::vector<int>& states) const {
  return std::ranges::any_of(states, [&](int state) { return states_[state].is_accepting; });
}

}  // namespace carat
