#include "engine/sampling/grammar/grammar.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace carat {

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

Spelling spelling_of(std::string_view bytes) {
  Spelling spelling;
  for (const unsigned char byte : bytes) spelling.push_back(byte);
  return spelling;
}

Rule Grammar::one_of(const SymbolSet& set) {
  return set.none() ? never() : add({.form = Form::set, .set = set});
}

Rule Grammar::symbol(Symbol symbol) {
  if (symbol_rules_[symbol] == 0) symbol_rules_[symbol] = one_of(SymbolSet().set(symbol)) + 1;
  return symbol_rules_[symbol] - 1;
}

Rule Grammar::text(std::string_view bytes) {
  std::vector<Rule> parts;
  for (const unsigned char byte : bytes) parts.push_back(symbol(byte));
  return sequence(std::move(parts));
}

Rule Grammar::sequence(std::vector<Rule> parts) {
  const auto needs = static_cast<int>(parts.size());
  return add({.form = Form::sequence, .parts = std::move(parts), .needs = needs});
}

Rule Grammar::choice(std::vector<Rule> options) {
  return add({.form = Form::choice, .parts = std::move(options), .needs = 1});
}

Rule Grammar::repeat(Rule part, int min, int max) {
  if (min > max) return never();
  return add({Form::repeat, {part}, {}, min, max, std::min(min, 1)});
}

Rule Grammar::one_entry(std::vector<Entry> entries) {
  std::sort(entries.begin(), entries.end(),
            [](const Entry& a, const Entry& b) { return a.spelling < b.spelling; });
  return trie(entries, false);
}

Rule Grammar::list(const std::vector<Entry>& entries, const ListOptions& options) {
  std::vector<int> order(entries.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(),
            [&](int a, int b) { return entries[a].spelling < entries[b].spelling; });

  List list = {options};
  std::vector<Entry> sorted;
  std::vector<int> numbers(entries.size());
  for (const int given : order) {
    const Entry& entry = entries[given];
    const int number = numbers[given] = static_cast<int>(sorted.size());
    sorted.push_back({entry.spelling, add({Form::member, {entry.rest}, {}, number, 0, 1})});
    list.rests.push_back(entry.rest);
    list.is_required.push_back(entry.is_required);
  }

  // The list's own parts are never matched. They only tell whether it is productive.
  std::vector<Rule> conditions;
  for (std::size_t given = 0; given < entries.size(); ++given) {
    if (!entries[given].is_required) continue;
    list.required.push_back(numbers[given]);
    conditions.push_back(entries[given].rest);
  }
  if (std::max<std::ptrdiff_t>(options.min, std::ssize(conditions)) > options.max) return never();
  std::vector<Rule> members = list.rests;
  members.push_back(options.other);
  conditions.push_back(add({.form = Form::choice, .parts = members, .needs = options.min}));

  const Rule other = add({Form::member, {options.other}, {}, other_member, 0, 1});
  const Rule any = choice(
      {trie(sorted, true), add({Form::guard, {other}, {}, other_member, other_member + 1, 1})});
  list.first = sequence({options.before_first, any});
  list.further = sequence({options.separator, any});
  lists_.push_back(std::move(list));
  return add({Form::list, {sequence(conditions)}, {}, static_cast<int>(lists_.size() - 1), 0, 1});
}

/// Makes a radix trie. If it is guarded, a branch is open only while a list lacks one of its
/// entries.
Rule Grammar::trie(const std::vector<Entry>& sorted, bool is_guarded) {
  struct Node {
    Rule choice;
    int first;  ///< the entries from here up to `end` agree in `depth` symbols
    int end;
    std::size_t depth;
  };
  const Rule root = never();
  for (std::vector<Node> pending = {{root, 0, static_cast<int>(sorted.size()), 0}};
       !pending.empty();) {
    const Node node = pending.back();
    pending.pop_back();
    for (int first = node.first, end = 0; first < node.end; first = end) {
      const Spelling& spelling = sorted[first].spelling;
      const auto agrees = [&](int other, std::size_t at) {
        return at < spelling.size() && sorted[other].spelling[at] == spelling[at];
      };
      for (end = first + 1; end < node.end && agrees(end, node.depth);) ++end;

      std::vector<Rule> parts;
      std::size_t depth = node.depth;
      while (agrees(end - 1, depth)) parts.push_back(symbol(spelling[depth++]));
      parts.push_back(end == first + 1 ? sorted[first].rest : never());
      if (end > first + 1) pending.push_back({parts.back(), first, end, depth});
      const Rule branch = sequence(std::move(parts));
      extend(node.choice, is_guarded ? add({Form::guard, {branch}, {}, first, end, 1}) : branch);
    }
  }
  return root;
}

Rule Grammar::state(int distance, int max_length) {
  return add({.form = Form::state, .min = distance, .max = max_length});
}

void Grammar::add_edge(Rule from, Rule character, Rule to) {
  extend(from, character);
  extend(from, to);
}

void Grammar::extend(Rule choice, Rule option) {
  rules_[choice].parts.push_back(option);
  ++num_parts_;
}

Rule Grammar::add(Definition definition) {
  num_parts_ += definition.parts.size();
  rules_.push_back(std::move(definition));
  return static_cast<Rule>(rules_.size() - 1);
}

// Each rule that proves productive tells the rules that use it, so the time is linear.
void Grammar::find_productive_rules() {
  struct Use {
    Rule user;
    int next;  ///< another use of the same rule, or -1
  };
  std::vector<Use> uses;
  std::vector<int> first_use(rules_.size(), -1);
  std::vector<int> lacking(rules_.size());
  std::vector<Rule> found;
  for (Rule rule = 0; rule < std::ssize(rules_); ++rule) {
    lacking[rule] = rules_[rule].needs;
    if (lacking[rule] == 0) {
      found.push_back(rule);
      continue;
    }
    for (const Rule part : rules_[rule].parts)
      uses.push_back({rule, std::exchange(first_use[part], static_cast<int>(uses.size()))});
  }
  while (!found.empty()) {
    const Rule rule = found.back();
    found.pop_back();
    rules_[rule].is_productive = true;
    for (int use = first_use[rule]; use >= 0; use = uses[use].next) {
      if (--lacking[uses[use].user] == 0) found.push_back(uses[use].user);
    }
  }
}

}  // namespace carat
