#include "engine/sampling/grammar/negation.h"

#include <algorithm>
#include <set>
#include <string>
#include <utility>

namespace carat {
namespace {

using namespace json_types;

// How far a proof that two schemas are disjoint looks into members and unions.
constexpr int max_proof_depth = 3;

/// Whether it is evident that no value of `written` satisfies `other`.
bool are_disjoint(const Conjunction& written, const Conjunction& other,
                  int depth = max_proof_depth) {
  const TypeSet common = written.types() & other.types();
  if (common == 0) return true;
  if (written.is_enumerated() || other.is_enumerated()) {
    const Conjunction& lister = other.is_enumerated() ? other : written;
    const Conjunction& judge = other.is_enumerated() ? written : other;
    const auto is_common = [&](const auto& entry) { return judge.admits(*entry.second); };
    if (std::ranges::none_of(lister.values(), is_common)) return true;
  }
  if (depth == 0) return false;

  if (common == objects) {
    std::set<std::string_view> present = written.required();
    present.merge(other.required());
    for (const std::string_view key : present) {
      if (are_disjoint(written.narrow(written.member(key)), other.wide(other.member(key)),
                       depth - 1))
        return true;
    }
  }
  return std::ranges::any_of(other.unions(), [&](const Schema::Union* each) {
    return std::ranges::all_of(each->options, [&](const Schema* option) {
      return are_disjoint(written, other.wide({option}), depth - 1);
    });
  });
}

/// Whether it is evident that every value of `written` satisfies `other`.
bool is_within(const Conjunction& written, const Conjunction& other) {
  return other.is_plain() && std::ranges::all_of(other.parts(), [&](const Schema* part) {
           return (part->asserts_only_types() && (written.types() & ~part->types) == 0) ||
                  std::ranges::count(written.parts(), part) > 0;
         });
}

}  // namespace

/// A schema fails if any one of its keywords does, so this negates them one at a time.
class Negator::Search {
 public:
  Search(Negator& negator, const Conjunction& written, const Schema::Negation& negation)
      : negator_(negator),
        pool_(negator.pool_),
        written_(written),
        other_(written.wide({negation.schema})),
        keyword_(negation.keyword),
        types_(written.types() & other_.types()) {}

  WaysToFail run() && {
    if (are_disjoint(written_, other_)) return {{nullptr}};
    result_.is_complete = !other_.has_omissions();
    for (const Schema* part : other_.parts()) {
      for (const Schema::Unsupported& skipped : part->unsupported)
        lacks_ways_for(skipped.applies_to);
    }

    if (written_.is_enumerated() && other_.is_plain()) {
      filter_values();
      return std::move(result_);
    }
    if (types_ == objects && omit_unwritten_member()) return std::move(result_);
    add({.types = all & ~other_.types()});
    if (other_.is_enumerated()) avoid_values(other_.values());
    if (types_ & numbers) break_number_keywords();
    if (types_ & strings) break_string_keywords();
    if (types_ & arrays) break_array_keywords();
    if (types_ & objects) break_object_keywords();
    for (const Schema::Negation& each : other_.negations()) add({.all_of = {each.schema}});
    for (const Schema::Union* each : other_.unions()) {
      Schema none;
      for (const Schema* option : each->options) none.negations.push_back({keyword_, option, true});
      add(std::move(none));
      if (each->is_exclusive) result_.is_complete = false;  // it also fails if two options hold
    }
    return std::move(result_);
  }

 private:
  /// Adds a way, unless it is evident that no value can take it.
  void add(Schema way) {
    pool_.budget().spend(sizeof way / 16);
    if (way.types != all) way.constrained_types = way.types;
    const Schema* kept = &pool_.add(std::move(way));
    if (are_disjoint(written_, written_.wide({kept}), 1)) return;
    // No rule writes only the numbers that are not integers.
    const TypeSet left = kept->types & written_.types();
    if ((left & numbers) == fractions && !written_.is_enumerated()) {
      result_.is_complete = false;
      if (left == fractions) return;
    }
    result_.ways.push_back(kept);
  }

  void lacks_ways_for(TypeSet types) {
    if (types_ & types) result_.is_complete = false;
  }

  const Schema* opposite(const Schema* schema) {
    const Schema*& known = negator_.opposites_[schema];
    if (known == nullptr) known = &pool_.add({.negations = {{keyword_, schema, true}}});
    return known;
  }

  void filter_values() {
    ValueSet failing = written_.values();
    std::erase_if(failing, [&](const auto& entry) {
      if (!entry.second->is_scalar()) result_.is_complete = false;
      return other_.admits(*entry.second);
    });
    add({.values = std::move(failing)});
  }

  /// The commonest case: the other schema requires a member that would not be written anyway.
  bool omit_unwritten_member() {
    const auto has_patterns = [](const Schema* part) { return !part->pattern_properties.empty(); };
    if (written_.is_open() || std::ranges::any_of(written_.parts(), has_patterns)) return false;
    std::set<std::string_view> keys = other_.required();
    for (const std::string_view key : written_.named_keys()) keys.erase(key);
    if (keys.empty()) return false;
    add({.types = all & ~objects});
    add({.types = objects, .properties = {{*keys.begin(), pool_.never()}}});
    result_.is_complete = true;
    return true;
  }

  void avoid_values(const ValueSet& values) {
    static const Json truth_values[] = {{Json::Kind::boolean, "true"},
                                        {Json::Kind::boolean, "false"}};
    TypeSet listed = 0;
    std::vector<std::string_view> texts;
    std::set<long double> points;
    for (const auto& [spelling, value] : values) {
      listed |= value->is(Json::Kind::number) ? numbers : types_of(*value);
      if (value->is(Json::Kind::string)) texts.emplace_back(value->text);
      if (value->is(Json::Kind::number)) points.insert(number_of(*value));
    }
    add({.types = all & ~listed});
    lacks_ways_for(listed & (arrays | objects));
    listed &= types_;

    for (const Json& truth : truth_values) {
      if ((listed & booleans) && !values.contains(truth.text))
        add({.values = ValueSet{{truth.text, &truth}}});
    }
    if (listed & strings)
      add({.types = strings, .texts = pool_.keep(~Automaton::of_texts(texts, pool_.budget()))});
    if (listed & numbers) {
      std::optional<Bound> below;
      for (const long double point : points) {
        add({.types = numbers, .numbers = {0, below, Bound{point, true}}});
        below = {point, true};
      }
      add({.types = numbers, .numbers = {0, below}});
    }
  }

  void break_number_keywords() {
    const auto [divisor, min, max] = other_.numbers();
    if (min) add({.types = numbers, .numbers = {.max = Bound{min->value, !min->is_exclusive}}});
    if (max) add({.types = numbers, .numbers = {.min = Bound{max->value, !max->is_exclusive}}});
    if (divisor > 0) result_.is_complete = false;
  }

  void break_count(TypeSet type, CountRange Schema::*what) {
    const CountRange allowed = other_.count(what);
    const CountRange possible = written_.count(what);
    Schema way = {.types = type};
    if (allowed.min > possible.min) {
      way.*what = {.max = allowed.min - 1};
      add(way);
    }
    if (allowed.max >= possible.max) return;
    // Members without a name may be equal, so they count only as one.
    if (type == objects && allowed.max > std::ssize(written_.named_keys()))
      return lacks_ways_for(objects);
    way.*what = {.min = allowed.max + 1};
    add(way);
  }

  void break_string_keywords() {
    break_count(strings, &Schema::length);
    for (const Schema* part : other_.parts()) {
      if (part->pattern != nullptr) add({.types = strings, .texts = &part->pattern->failing()});
      if (part->format != nullptr) result_.is_complete = false;
    }
  }

  /// Of the items that share a schema, only the first is made to fail it.
  void break_array_keywords() {
    break_count(arrays, &Schema::num_items);
    const std::size_t num_first = other_.num_first_items();
    for (std::size_t index = 0; index <= num_first; ++index) {
      const Conjunction item = written_.narrow(written_.item(index));
      for (const Schema* schema : other_.item(index)) {
        if (is_within(item, item.wide({schema}))) continue;
        Schemas items(index);
        items.push_back(opposite(schema));
        pool_.budget().spend(index);
        add({.types = arrays, .num_items = {static_cast<int>(index) + 1}, .first_items = items});
        if (index == num_first) result_.is_complete = false;
      }
    }
    for (const Schema* part : other_.parts()) {
      if (part->unique_items != nullptr) result_.is_complete = false;
    }
  }

  void break_object_keywords() {
    for (const std::string_view key : other_.required())
      add({.types = objects, .properties = {{key, pool_.never()}}});
    break_count(objects, &Schema::num_members);

    std::vector<std::string_view> keys = written_.named_keys();
    std::set<std::string_view> seen(keys.begin(), keys.end());
    const bool is_open = written_.is_open();
    for (const Schema* part : other_.parts()) {
      pool_.budget().spend(part->properties.size());
      for (const auto& [key, schema] : part->properties) {
        if (!seen.insert(key).second) continue;
        is_open ? keys.push_back(key) : lacks_ways_for(objects);
      }
      if (part->other_properties || !part->pattern_properties.empty() || part->property_names)
        result_.is_complete = false;
    }

    // The ways that are sure to be open come first, as a long list of ways is cut short.
    std::vector<Schema> doubtful;
    for (const std::string_view key : keys) {
      const Conjunction member = written_.narrow(written_.member(key));
      if (member.types() == 0) continue;
      for (const Schema* schema : other_.member(key)) {
        const Conjunction other_member = member.wide({schema});
        if (are_disjoint(member, other_member)) {
          add({.types = objects, .required = {key}});
        } else if (!is_within(member, other_member)) {
          doubtful.push_back(
              {.types = objects, .properties = {{key, opposite(schema)}}, .required = {key}});
        }
      }
    }
    for (Schema& way : doubtful) add(std::move(way));
  }

  Negator& negator_;
  SchemaPool& pool_;
  const Conjunction& written_;
  Conjunction other_;
  const Json* keyword_;
  TypeSet types_;  ///< those that both have
  WaysToFail result_;
};

WaysToFail Negator::ways_to_fail(const Conjunction& written, const Schema::Negation& negation) {
  return Search(*this, written, negation).run();
}

bool has_discriminator(const Conjunction& written, const Schemas& options) {
  // Without a key, the values themselves must be constants.
  const auto tells_apart = [&](std::optional<std::string_view> key) {
    std::set<std::string> seen;
    return std::ranges::all_of(options, [&](const Schema* option) {
      const Conjunction whole = written.wide({option});
      if (key && ((whole.types() & written.types()) != objects || !whole.required().contains(*key)))
        return false;
      const Conjunction tag = key ? whole.wide(whole.member(*key)) : whole;
      return tag.is_enumerated() && std::ranges::all_of(tag.values(), [&](const auto& entry) {
               return seen.insert(entry.first).second;
             });
    });
  };
  return tells_apart({}) ||
         std::ranges::any_of(written.wide({options.front()}).required(), tells_apart);
}

}  // namespace carat
