#include "engine/sampling/grammar/grammar.h"

#include <algorithm>
#include <utility>

#include "carat/error.h"

namespace carat {
namespace {

using Form = Grammar::Form;

// A property takes about 40 parts, so this is room for some 25,000.
constexpr std::size_t max_parts = 1 << 20;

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
  if (singles_[symbol] == 0) singles_[symbol] = one_of(SymbolSet().set(symbol)) + 1;
  return singles_[symbol] - 1;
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

// A rule comes after its parts unless it contains itself, so few passes are needed.
void Grammar::settle() {
  const auto can_end = [&](Rule rule) { return rules_[rule].can_end; };
  for (bool changed = true; std::exchange(changed, false);) {
    for (Definition& rule : rules_) {
      if (rule.can_end) continue;
      switch (rule.form) {
        case Form::set:
          rule.can_end = rule.set.any();
          break;
        case Form::sequence:
          rule.can_end = std::ranges::all_of(rule.parts, can_end);
          break;
        case Form::choice:
          rule.can_end = std::ranges::any_of(rule.parts, can_end);
          break;
        case Form::repeat:
          rule.can_end = rule.min == 0 || can_end(rule.parts.front());
          break;
      }
      changed |= rule.can_end;
    }
  }
}

}  // namespace carat
