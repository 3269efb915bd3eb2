#include "engine/sampling/grammar/conjunction.h"

#include <algorithm>
#include <numeric>

#include "engine/text/utf8.h"

namespace carat {

Conjunction::Conjunction(const Schemas& schemas, Reading reading, WorkBudget& budget)
    : reading_(reading), budget_(&budget) {
  for (const Schema* schema : schemas) add(schema);
}

void Conjunction::add(const Schema* schema) {
  budget_->spend(1 + added_.size() / 32);
  if (schema == nullptr || std::ranges::count(added_, schema) > 0) return;
  added_.push_back(schema);
  if (schema->has_assertions()) parts_.push_back(schema);
  for (const Schema::Union& each : schema->unions) unions_.push_back(&each);
  for (const Schema::Negation& each : schema->negations) add(each);
  budget_->spend(schema->unions.size());
  for (const Schema* other : schema->all_of) add(other);
  if (schema->from_other_drafts == nullptr) return;
  if (reading_ == Reading::narrow) return add(schema->from_other_drafts);
  has_omissions_ = true;
}

Schemas Conjunction::essential_parts() const {
  TypeSet known = json_types::all;
  for (const Schema* part : parts_) known &= part->asserts_only_types() ? known : part->types;
  Schemas essential = parts_;
  std::erase_if(essential, [&](const Schema* part) {
    return part->asserts_only_types() && (known & ~part->types) == 0;
  });
  return essential;
}

TypeSet Conjunction::types() const {
  TypeSet types = json_types::all;
  for (const Schema* part : parts_) types &= part->types;
  return types;
}

TypeSet Conjunction::likely_types() const {
  TypeSet implied = 0;
  for (const Schema* part : parts_) implied |= part->constrained_types;
  return types() == json_types::all && implied != 0 && !is_enumerated() ? implied : types();
}

bool Conjunction::is_enumerated() const {
  return std::ranges::any_of(parts_, [](const Schema* part) { return part->values.has_value(); });
}

ValueSet Conjunction::values() const {
  const ValueSet* fewest = nullptr;
  for (const Schema* part : parts_) {
    if (part->values && (!fewest || part->values->size() < fewest->size())) fewest = &*part->values;
  }
  ValueSet values = fewest != nullptr ? *fewest : ValueSet();
  std::erase_if(values, [&](const auto& entry) { return !admits(*entry.second); });
  return values;
}

bool Conjunction::admits(const Json& value) const {
  const std::string spelling = canonical_spelling(value);
  budget_->spend((1 + parts_.size()) * (1 + spelling.size() / 32));
  return std::ranges::all_of(parts_, [&](const Schema* part) {
    if ((part->types & types_of(value)) == 0) return false;
    if (part->values && !part->values->contains(spelling)) return false;
    if (value.is(Json::Kind::number)) return part->numbers.contains(number_of(value));
    return !value.is(Json::Kind::string) || admits_text(*part, value.text);
  });
}

/// A format is only advice, which a value that the schema lists need not follow.
bool Conjunction::admits_text(const Schema& part, const std::string& text) const {
  if (!part.length.is_free() && !part.length.contains(to_code_points(text).size())) return false;
  if (part.texts != nullptr && !part.texts->accepts(text)) return false;
  if (part.pattern == nullptr) return true;
  return (reading_ == Reading::narrow ? part.pattern->matching()
                                      : part.pattern->possibly_matching())
      .accepts(text);
}

NumberRange Conjunction::numbers() const {
  NumberRange range;
  for (const Schema* part : parts_) {
    const NumberRange& own = part->numbers;
    if (own.min) range.raise_min(*own.min);
    if (own.max) range.lower_max(*own.max);
    if (own.divisor > 0) range.divisor = std::lcm(std::max(range.divisor, 1), own.divisor);
    if (range.divisor > NumberRange::max_divisor) throw TooComplex();
  }
  return range;
}

CountRange Conjunction::count(CountRange Schema::*what) const {
  CountRange range;
  for (const Schema* part : parts_)
    range = {std::max(range.min, (part->*what).min), std::min(range.max, (part->*what).max)};
  return range;
}

std::size_t Conjunction::num_first_items() const {
  std::size_t count = 0;
  for (const Schema* part : parts_) count = std::max(count, part->first_items.size());
  return count;
}

Schemas Conjunction::item(std::size_t index) const {
  Schemas schemas;
  for (const Schema* part : parts_)
    schemas.push_back(index < part->first_items.size() ? part->first_items[index]
                                                       : part->other_items);
  return schemas;
}

std::vector<std::string_view> Conjunction::named_keys() const {
  std::vector<std::string_view> keys;
  std::set<std::string_view> seen;
  for (const auto list : {&Schema::property_order, &Schema::required}) {
    for (const Schema* part : parts_) {
      budget_->spend((part->*list).size());
      for (const std::string_view key : part->*list) {
        if (seen.insert(key).second) keys.push_back(key);
      }
    }
  }
  return keys;
}

std::set<std::string_view> Conjunction::required() const {
  std::set<std::string_view> keys;
  for (const Schema* part : parts_) {
    budget_->spend(part->required.size());
    keys.insert(part->required.begin(), part->required.end());
  }
  return keys;
}

Schemas Conjunction::member(std::string_view key) const {
  budget_->spend(parts_.size());
  Schemas schemas;
  for (const Schema* part : parts_) {
    const auto property = part->properties.find(key);
    bool is_other = property == part->properties.end();
    if (!is_other) schemas.push_back(property->second);
    for (const auto& [pattern, schema] : part->pattern_properties) {
      const bool may_match = pattern->possibly_matching().accepts(key);
      const bool matches = may_match && pattern->matching().accepts(key);
      if (reading_ == Reading::narrow ? may_match : matches) schemas.push_back(schema);
      if (reading_ == Reading::narrow ? matches : may_match) is_other = false;
    }
    if (is_other && part->other_properties != nullptr) schemas.push_back(part->other_properties);
  }
  return schemas;
}

// A keyword that is passed over may be the one that names the other members.
bool Conjunction::is_open() const {
  const auto invites = [](const Schema* part) {
    return part->invites_other_members ||
           std::ranges::any_of(part->unsupported, [](const Schema::Unsupported& skipped) {
             return (skipped.applies_to & json_types::objects) != 0;
           });
  };
  return std::ranges::any_of(parts_, invites) ||
         std::ranges::all_of(parts_,
                             [](const Schema* part) { return part->property_order.empty(); });
}

}  // namespace carat
