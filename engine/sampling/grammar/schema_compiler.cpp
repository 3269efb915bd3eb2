#include "engine/sampling/grammar/schema_compiler.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <map>
#include <optional>
#include <tuple>
#include <utility>

#include "carat/error.h"
#include "engine/sampling/grammar/negation.h"
#include "engine/sampling/grammar/references.h"

namespace carat {
namespace {

using namespace json_types;

// Unions and negations that apply to the same value multiply. These bound the product.
constexpr std::size_t max_union_product = 256;
constexpr std::size_t max_negation_product = 32;

// The classes into which `patternProperties` may divide the keys of one object.
constexpr std::size_t max_key_classes = 64;

constexpr std::string_view too_large = "is too large to enforce";

/// Returns the first keyword with one of these names that any of the schemas has.
const Json* find_keyword(const Conjunction& schemas,
                         std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    for (const Schema* part : schemas.parts()) {
      if (const Json* keyword = part->source ? part->source->find(name) : nullptr) return keyword;
    }
  }
  return nullptr;
}

/// Intersects a set of texts, where nullopt stands for all of them.
void keep_only(std::optional<Automaton>& texts, const Automaton& kept) {
  kept.budget().spend(kept.states().size());
  texts = texts ? *texts & kept : kept;
}

std::vector<const Automaton*> automata_of(const Conjunction& schemas) {
  std::vector<const Automaton*> automata;
  for (const Schema* part : schemas.parts()) {
    if (part->pattern != nullptr) automata.push_back(&part->pattern->matching());
    if (part->format != nullptr) automata.push_back(&part->format->matching());
    if (part->texts != nullptr) automata.push_back(part->texts);
  }
  return automata;
}

}  // namespace

/// Compiles one document. Each conjunction of its schemas gets one rule, however often it is met.
/// The unions and negations of a conjunction are multiplied out into plain ones, its "cases", and
/// the keywords of each case are merged type by type.
class SchemaCompiler::Document {
 public:
  Document(ValueRules& value_rules, const Json& json, const SchemaOptions& options,
           WorkBudget& budget)
      : value_rules_(value_rules),
        grammar_(value_rules.grammar()),
        json_(json),
        options_(options),
        budget_(budget),
        pool_(budget),
        negator_(pool_),
        paid_size_(grammar_.size()) {}

  Compiled compile() && {
    const Rule any_value = value_rules_.any_value();
    const Rule fallback = options_.is_object ? value_rules_.any_object() : any_value;
    const Rule root = grammar_.never();
    try {
      const Schema* type = &pool_.add({.types = options_.is_object ? objects : all});
      jobs_.push_back({root, conjunction({type, &read_schema(json_, options_.strict, pool_)})});
    } catch (const TooComplex&) {
      refuse(nullptr, too_large);
    }
    // Breadth first, so that a lax schema which uses up the budget loses only its deepest parts.
    for (; !jobs_.empty(); jobs_.pop_front()) {
      const Job& job = jobs_.front();
      try {
        run(job);
      } catch (const TooComplex&) {
        refuse(find_keyword(job.schemas, {"multipleOf", "properties", "enum", "type"}), too_large);
        grammar_.extend(job.rule, job.rule == root ? fallback : any_value);
      }
    }
    std::string complaint = options_.name + ": no value can satisfy it";
    if (narrowed_by_ != nullptr)
      complaint +=
          fmt::format(", as far as {} can be enforced", describe_place(json_, *narrowed_by_));
    return {root, fallback, std::move(simple_rules_), any_value, options_.strict ? complaint : ""};
  }

 private:
  struct Job {
    Rule rule;  ///< a choice, which gets an option for each case
    Conjunction schemas;
  };

  struct Case {
    Conjunction schemas;
    std::size_t unions_met = 0;
    std::size_t negations_met = 0;
    std::size_t product = 1;              ///< of the numbers of options that have multiplied it
    const Schema* only_option = nullptr;  ///< the option just taken, if nothing else applies
  };

  /// Keys for which the same patterns of `patternProperties` match.
  struct KeyClass {
    std::optional<Automaton> keys;
    Schemas schemas = {};
    const Schema* last_matching_part = nullptr;
  };

  /// If it returns, the keyword is to be passed over.
  void refuse(const Json* keyword, std::string_view why) const {
    if (!options_.strict) return;
    throw Error(fmt::format("{}: {} {}", options_.name,
                            describe_place(json_, keyword != nullptr ? *keyword : json_), why));
  }

  Conjunction conjunction(const Schemas& schemas) const {
    return {schemas, Conjunction::Reading::narrow, budget_};
  }

  /// Returns the rule at once, and leaves its options to a later job, so schemas may be recursive.
  Rule value(const Schemas& list) {
    Conjunction schemas = conjunction(list);
    if (schemas.parts().empty() && schemas.is_plain()) return value_rules_.any_value();
    if (std::ranges::count(list, pool_.never()) > 0) return nothing_;
    const Schemas parts = schemas.essential_parts();
    std::vector<const void*> key(parts.begin(), parts.end());
    key.insert(key.end(), schemas.unions().begin(), schemas.unions().end());
    key.push_back(nullptr);
    for (const Schema::Negation& negation : schemas.negations()) key.push_back(negation.schema);
    const auto [entry, is_new] = value_rules_by_key_.try_emplace(std::move(key));
    if (is_new) jobs_.push_back({entry->second = grammar_.never(), std::move(schemas)});
    return entry->second;
  }

  void run(const Job& job) {
    std::vector<const Json*> constants;  // from all the cases, so that they share a trie
    bool has_members = false;
    for (std::vector<Case> cases = {{job.schemas}}; !cases.empty();) {
      Case next = std::move(cases.back());
      cases.pop_back();
      const Conjunction& schemas = next.schemas;
      if (schemas.types() == 0) continue;
      if (next.only_option != nullptr && next.unions_met < schemas.unions().size()) {
        // A union within a union, which may well be used elsewhere too.
        grammar_.extend(job.rule, value({next.only_option}));
        has_members = true;
      } else if (next.unions_met < schemas.unions().size()) {
        split_by_union(std::move(next), cases);
      } else if (next.negations_met < schemas.negations().size()) {
        split_by_negation(std::move(next), cases);
      } else if (is_constant(schemas)) {
        std::ranges::copy(listed_values(schemas), std::back_inserter(constants));
      } else {
        has_members |= !schemas.is_enumerated() && (schemas.likely_types() & objects) != 0;
        const Schemas parts = schemas.essential_parts();
        const auto known = case_rules_.find(parts);
        const Rule rule = known != case_rules_.end() ? known->second : plain(schemas);
        grammar_.extend(job.rule, case_rules_[parts] = rule);
      }
      budget_.spend(1 + grammar_.size() - std::exchange(paid_size_, grammar_.size()));
    }
    if (!constants.empty()) grammar_.extend(job.rule, value_rules_.literals(constants));
    if (!has_members) simple_rules_.push_back(job.rule);
  }

  static bool is_constant(const Conjunction& schemas) {
    return std::ranges::any_of(schemas.parts(), [](const Schema* part) {
      return part->values && part->values->size() <= 1;
    });
  }

  /// Returns a copy of the case for one of `count` options. `has_more` tells whether anything else
  /// is left to split it, without which the options only add up.
  Case branch(const Case& whole, const Schema* option, std::size_t count, bool has_more) {
    budget_.spend(4 + (whole.schemas.parts().size() + whole.schemas.negations().size() +
                       whole.schemas.unions().size()) /
                          4);
    Case part = whole;
    part.schemas.add(option);
    if (has_more) part.product *= count;
    return part;
  }

  void split_by_union(Case whole, std::vector<Case>& cases) {
    const auto& [keyword, options, is_exclusive] = *whole.schemas.unions()[whole.unions_met++];
    if (whole.product > 1 && whole.product * options.size() > max_union_product) {
      refuse(keyword, "makes too many combinations with the alternatives beside it");
      whole.schemas.add(&invitation_);
      return cases.push_back(std::move(whole));
    }
    const bool may_overlap =
        is_exclusive && options.size() > 1 && !has_discriminator(whole.schemas, options);
    const bool has_more = whole.unions_met < whole.schemas.unions().size();
    const bool is_alone = !has_more && !may_overlap && whole.schemas.parts().empty() &&
                          whole.schemas.negations().empty();
    for (std::size_t chosen = 0; chosen < options.size(); ++chosen) {
      Case part = branch(whole, options[chosen], options.size(), has_more);
      if (is_alone) part.only_option = options[chosen];
      for (std::size_t other = 0; may_overlap && other < options.size(); ++other) {
        budget_.spend(1);
        if (other != chosen) part.schemas.add({keyword, options[other]});
      }
      cases.push_back(std::move(part));
    }
  }

  // With only some of the ways to fail, a strict schema takes those, and a lax one passes over the
  // negation. A lax one also keeps an option of `oneOf` that lies wholly within another.
  void split_by_negation(Case whole, std::vector<Case>& cases) {
    Conjunction& schemas = whole.schemas;
    if (const TypeSet types = schemas.likely_types(); types != schemas.types())
      schemas.add(&pool_.add({.types = types}));
    const Schema::Negation negation = schemas.negations()[whole.negations_met++];
    WaysToFail found = {{}, false};
    try {
      found = negator_.ways_to_fail(schemas, negation);
    } catch (const TooComplex&) {
      refuse(negation.keyword, too_large);
    }
    Schemas& ways = found.ways;
    if (ways.size() == 1 && found.is_complete) {
      schemas.add(ways.front());
      return cases.push_back(std::move(whole));
    }

    const bool has_more = whole.negations_met < schemas.negations().size();
    const std::size_t room = std::max<std::size_t>(max_negation_product / whole.product, 1);
    if (ways.size() > room) {
      ways.resize(room);
      found.is_complete = false;
    }
    const bool is_lost = ways.empty() && !negation.is_derived;
    if (is_lost && !found.is_complete)
      refuse(negation.keyword, "cannot be enforced, as no way is known to fail a schema in it");
    if (!options_.strict && (!found.is_complete || (is_lost && negation.keyword->key == "oneOf")))
      return cases.push_back(std::move(whole));
    if (!found.is_complete || is_lost) narrowed_by_ = negation.keyword;
    for (const Schema* way : ways) cases.push_back(branch(whole, way, ways.size(), has_more));
  }

  void refuse_unsupported(const Conjunction& schemas, TypeSet types) const {
    for (const Schema* part : schemas.parts()) {
      for (const auto& [keyword, why, applies_to] : part->unsupported) {
        if (applies_to & types) refuse(keyword, why);
      }
    }
  }

  std::vector<const Json*> listed_values(const Conjunction& schemas) const {
    std::vector<const Json*> values;
    TypeSet types = 0;
    for (const auto& [spelling, value] : schemas.values()) {
      if (options_.strict && (types_of(*value) & ~schemas.types()) != 0) continue;
      values.push_back(value);
      types |= types_of(*value);
    }
    refuse_unsupported(schemas, types);
    for (const Schema* part : schemas.parts()) {
      if (part->constrained_types & types & (arrays | objects))
        refuse(find_keyword(schemas, {"enum", "const"}),
               "is not supported for arrays or objects beside other keywords for them");
    }
    return values;
  }

  Rule plain(const Conjunction& schemas) {
    if (schemas.parts().empty()) return value_rules_.any_value();
    if (schemas.is_enumerated()) return value_rules_.literals(listed_values(schemas));
    const TypeSet types = schemas.likely_types();
    refuse_unsupported(schemas, types);
    std::vector<Rule> rules;
    if (types & objects) rules.push_back(object(schemas));
    if (types & arrays) rules.push_back(array(schemas));
    if (types & strings) rules.push_back(string(schemas));
    if (types & integers) {
      NumberRange range = schemas.numbers();
      if (!(types & fractions)) range.divisor = std::max(range.divisor, 1);
      rules.push_back(value_rules_.number(range));
    }
    if (types & booleans)
      rules.insert(rules.end(), {grammar_.text("true"), grammar_.text("false")});
    if (types & nulls) rules.push_back(grammar_.text("null"));
    return rules.size() == 1 ? rules.front() : grammar_.choice(rules);
  }

  // The upper limit on the length is a counter, so only the lower one adds to the automaton.
  Rule string(const Conjunction& schemas) {
    const auto [min, max] = schemas.count(&Schema::length);
    const std::vector<const Automaton*> automata = automata_of(schemas);
    const auto key = std::tuple(automata, min, max);
    if (const auto known = string_rules_.find(key); known != string_rules_.end())
      return known->second;
    try {
      std::optional<Automaton> texts;
      for (const Automaton* each : automata) keep_only(texts, *each);
      if (texts && texts->distances().front() < min)
        keep_only(texts, Automaton::of_lengths(min, Automaton::unreachable, budget_));
      if (texts) return string_rules_[key] = value_rules_.string(*texts, max);
    } catch (const TooComplex&) {
      refuse(find_keyword(schemas, {"pattern", "format", "minLength"}), too_large);
    }
    return string_rules_[key] = value_rules_.string(min, max);
  }

  Rule array(const Conjunction& schemas) {
    const auto [min, max] = schemas.count(&Schema::num_items);
    const std::size_t num_first = schemas.num_first_items();
    for (const Schema* part : schemas.parts()) {
      if (part->unique_items == nullptr || max <= 1) continue;
      const Conjunction item = conjunction(schemas.item(num_first));
      if (num_first == 0 && item.is_plain() && item.is_enumerated()) {
        const std::vector<const Json*> values = listed_values(item);
        if (std::ranges::all_of(values, &Json::is_scalar))
          return value_rules_.distinct_array(values, min, max);
      }
      refuse(part->unique_items, "is supported only for items from an 'enum' of scalars");
    }
    std::vector<Rule> first;
    for (std::size_t index = 0; index < num_first; ++index)
      first.push_back(value(schemas.item(index)));
    return value_rules_.array(first, value(schemas.item(num_first)), min, max);
  }

  Rule object(const Conjunction& schemas) {
    const Conjunction names = property_names(schemas);
    const std::set<std::string_view> required = schemas.required();
    std::vector<std::string_view> keys = schemas.named_keys();
    std::vector<ValueRules::Member> members;
    for (const std::string_view key : keys) {
      const bool is_allowed = names.admits({Json::Kind::string, std::string(key)});
      members.push_back(
          {key, is_allowed ? value(schemas.member(key)) : nothing_, required.contains(key)});
    }

    auto [min, max] = schemas.count(&Schema::num_members);
    const auto num_named = static_cast<int>(members.size());
    const Rule other = other_members(schemas, names, schemas.is_open() || min > num_named);
    if (min > num_named + 1 && other != nothing_) {
      refuse(find_keyword(schemas, {"minProperties"}),
             "is not supported above one more than the number of named properties");
      min = num_named + 1;
    }
    return value_rules_.object(members, other, min, max);
  }

  Conjunction property_names(const Conjunction& schemas) const {
    Conjunction names = conjunction({});
    for (const Schema* part : schemas.parts()) names.add(part->property_names);
    refuse_unsupported(names, strings);
    if (!names.is_plain())
      refuse(find_keyword(schemas, {"propertyNames"}), "is not supported with alternatives in it");
    return names;
  }

  /// Matches a member that `properties` does not name.
  Rule other_members(const Conjunction& schemas, const Conjunction& names, bool is_open) {
    std::vector<Rule> options;
    try {
      std::vector<KeyClass> classes = key_classes(schemas);
      std::erase_if(classes, [&](const KeyClass& each) {
        return (!is_open && each.last_matching_part == nullptr) ||
               std::ranges::count(each.schemas, pool_.never()) > 0;
      });
      if (classes.empty()) return nothing_;
      const std::optional<Automaton> unnamed = unnamed_keys(schemas, names);
      for (KeyClass& each : classes) {
        if (unnamed) keep_only(each.keys, *unnamed);
        options.push_back(
            value_rules_.other_member(each.keys ? &*each.keys : nullptr, value(each.schemas)));
      }
    } catch (const TooComplex&) {
      refuse(find_keyword(schemas, {"patternProperties", "propertyNames", "additionalProperties"}),
             too_large);
      return value_rules_.other_member(nullptr, value_rules_.any_value());
    }
    return grammar_.choice(options);
  }

  static std::vector<KeyClass> key_classes(const Conjunction& schemas) {
    std::vector<KeyClass> classes(1);
    for (const Schema* part : schemas.parts()) {
      for (const auto& [pattern, schema] : part->pattern_properties) {
        for (KeyClass& outside : std::exchange(classes, {})) {
          KeyClass inside = {outside.keys, outside.schemas, part};
          inside.schemas.push_back(schema);
          keep_only(inside.keys, pattern->matching());
          keep_only(outside.keys, pattern->failing());
          if (!inside.keys->accepts_nothing()) classes.push_back(std::move(inside));
          if (!outside.keys->accepts_nothing()) classes.push_back(std::move(outside));
        }
        if (classes.size() > max_key_classes) throw TooComplex();
      }
      for (KeyClass& each : classes) {
        if (each.last_matching_part != part) each.schemas.push_back(part->other_properties);
      }
    }
    return classes;
  }

  /// Returns the keys that `propertyNames` allows and that have no schema by name.
  std::optional<Automaton> unnamed_keys(const Conjunction& schemas,
                                        const Conjunction& names) const {
    std::vector<std::string_view> named = schemas.named_keys();
    for (const Schema* part : schemas.parts()) {
      for (const auto& [key, schema] : part->properties) named.push_back(key);
    }
    std::optional<Automaton> keys;
    if (!named.empty()) keys = ~Automaton::of_texts(named, budget_);
    for (const Automaton* each : automata_of(names)) keep_only(keys, *each);
    if (const CountRange length = names.count(&Schema::length); !length.is_free())
      keep_only(keys, Automaton::of_lengths(length.min, length.max, budget_));
    if (names.is_enumerated() || (names.types() & strings) == 0) {
      std::vector<std::string_view> listed;
      for (const auto& [spelling, value] : names.values()) {
        if (value->is(Json::Kind::string)) listed.emplace_back(value->text);
      }
      keep_only(keys, Automaton::of_texts(listed, budget_));
    }
    return keys;
  }

  ValueRules& value_rules_;
  Grammar& grammar_;
  const Json& json_;
  const SchemaOptions& options_;
  WorkBudget& budget_;
  SchemaPool pool_;
  Negator negator_;
  std::size_t paid_size_;  ///< of the grammar
  const Rule nothing_ = grammar_.never();
  /// Takes the place of a union that is passed over, which may have named further members.
  const Schema invitation_ = {.invites_other_members = true};

  std::deque<Job> jobs_;
  std::map<std::vector<const void*>, Rule> value_rules_by_key_;
  std::map<Schemas, Rule> case_rules_;
  std::map<std::tuple<std::vector<const Automaton*>, int, int>, Rule> string_rules_;
  std::vector<Rule> simple_rules_;
  const Json* narrowed_by_ = nullptr;  ///< a negation that has left out valid values
};

Rule SchemaCompiler::add(ValueRules& value_rules, const Json& document,
                         const SchemaOptions& options) {
  if (!document.is(Json::Kind::object) && !document.is(Json::Kind::boolean))
    throw Error(fmt::format("{}: expected a JSON object", options.name));
  const Json& type = document["type"];
  if (options.strict && options.is_object && type.is(Json::Kind::string) && type.text != "object") {
    throw Error(
        fmt::format("{}: 'type' at # must be 'object', as arguments have names", options.name));
  }
  return compiled_.emplace_back(Document(value_rules, document, options, budget_).compile()).rule;
}

// In a lax schema, one impossible argument, such as an empty `enum`, should not free all the
// others. So its simple parts are widened first, and the whole only if that is not enough.
void SchemaCompiler::finish() {
  grammar_.find_productive_rules();
  for (const bool widens_whole : {false, true}) {
    std::erase_if(compiled_,
                  [&](const Compiled& each) { return grammar_[each.rule].is_productive; });
    if (compiled_.empty()) return;
    for (const Compiled& each : compiled_) {
      if (!each.complaint.empty()) throw Error(each.complaint);
      if (widens_whole) grammar_.extend(each.rule, each.fallback);
      for (const Rule part : each.simple_parts) {
        if (part != each.rule && !grammar_[part].is_productive)
          grammar_.extend(part, each.any_value);
      }
    }
    grammar_.find_productive_rules();
  }
}

}  // namespace carat
