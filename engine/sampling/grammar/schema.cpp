#include "engine/sampling/grammar/schema.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <locale>
#include <span>
#include <sstream>
#include <unordered_map>

#include "engine/sampling/grammar/references.h"

namespace carat {
namespace {

using namespace json_types;

// Of schemas that apply to the same value through `$ref`, `allOf` and the like.
constexpr int max_schema_height = 128;

/// A keyword that restricts values. All others are annotations.
struct Assertion {
  std::string_view keyword;
  TypeSet takes;
  TypeSet applies_to = all;
  int first_draft = 4;  ///< 2019-09 counts as 8, and 2020-12 as 9
  int last_draft = 9;
};

constexpr TypeSet a_schema = objects | booleans;
constexpr Assertion assertions[] = {
    {"$ref", strings},
    {"$dynamicRef", strings},
    {"$recursiveRef", strings},
    {"allOf", arrays},
    {"anyOf", arrays},
    {"oneOf", arrays},
    {"not", a_schema},
    {"if", a_schema, all, 7},
    {"const", all, all, 6},
    {"enum", arrays},
    {"type", strings | arrays},
    {"properties", objects, objects},
    {"patternProperties", objects, objects},
    {"additionalProperties", a_schema, objects},
    {"unevaluatedProperties", a_schema, objects},
    {"propertyNames", a_schema, objects, 6},
    {"required", arrays, objects},
    {"minProperties", integers, objects},
    {"maxProperties", integers, objects},
    {"dependencies", objects, objects, 4, 7},
    {"dependentRequired", objects, objects, 8},
    {"dependentSchemas", objects, objects, 8},
    {"items", a_schema | arrays, arrays},
    {"prefixItems", arrays, arrays, 9},
    {"unevaluatedItems", a_schema, arrays},
    {"contains", a_schema, arrays},
    {"uniqueItems", booleans, arrays},
    {"minItems", integers, arrays},
    {"maxItems", integers, arrays},
    {"minLength", integers, strings},
    {"maxLength", integers, strings},
    {"pattern", strings, strings},
    {"format", strings, strings},
    {"minimum", numbers, numbers},
    {"maximum", numbers, numbers},
    {"exclusiveMinimum", numbers | booleans, numbers},
    {"exclusiveMaximum", numbers | booleans, numbers},
    {"multipleOf", numbers, numbers},
};

constexpr std::pair<std::string_view, TypeSet> type_names[] = {
    {"null", nulls},     {"boolean", booleans}, {"integer", integers}, {"number", numbers},
    {"string", strings}, {"array", arrays},     {"object", objects}};

/// Is thrown for a keyword that cannot be enforced.
struct Refusal {
  std::string_view why;
};

int draft_of(const Json& document) {
  const std::string& uri = document["$schema"].text;
  for (int draft = 3; draft <= 7; ++draft) {
    if (uri.find(fmt::format("/draft-0{}/", draft)) != std::string::npos) return draft;
  }
  return uri.find("/2019-09/") != std::string::npos ? 8 : 9;
}

/// Generators write these, and they restrict nothing.
bool is_idle(const Json& keyword) {
  if (keyword.key == "required") return keyword.is(Json::Kind::null);
  if (keyword.key == "uniqueItems") return keyword.is_false();
  if (keyword.key == "format") return !format_pattern(keyword.text);
  return keyword.key.starts_with("unevaluated") && keyword.is_true();
}

TypeSet named_types(const Json& type) {
  TypeSet types = 0;
  for (const Json& name : type.is_scalar() ? std::span(&type, 1) : std::span(type.items)) {
    const auto* known =
        std::ranges::find(type_names, name.text, &std::pair<std::string_view, TypeSet>::first);
    if (known == std::end(type_names)) throw Refusal{"names an unknown type"};
    types |= known->second;
  }
  return types;
}

int count_of(const Json& keyword) {
  const long double value = number_of(keyword);
  if (value < 0) throw Refusal{"must not be negative"};
  return static_cast<int>(std::min<long double>(value, Grammar::unbounded));
}

std::vector<std::string_view> names_in(const Json& list) {
  std::vector<std::string_view> names;
  for (const Json& name : list.items) {
    if (!name.is(Json::Kind::string)) throw Refusal{"must hold only strings"};
    names.emplace_back(name.text);
  }
  return names;
}

class SchemaReader {
 public:
  SchemaReader(const Json& document, bool is_strict, SchemaPool& pool)
      : document_(document),
        pool_(pool),
        draft_(draft_of(document)),
        is_strict_(is_strict),
        references_(document, draft_ <= 4 ? "id" : "$id") {}

  const Schema& read_all() {
    Schema& root = *entry_for(document_).schema;
    for (unread_ = {&document_}; !unread_.empty();) {
      const Json* next = unread_.back();
      unread_.pop_back();
      read(*next);
    }
    if (draft_ == 3)
      root.unsupported.push_back({&document_["$schema"], "is older than draft 4", all});
    return root;
  }

 private:
  struct Entry {
    Schema* schema = nullptr;
    bool is_begun = false;
    bool is_read = false;
    int height = 0;
  };

  Entry& entry_for(const Json& json) {
    Entry& entry = entries_[&json];
    if (entry.schema == nullptr) entry.schema = &pool_.add({.source = &json});
    return entry;
  }

  /// Returns the schema for a member or an item. It is read later, so references do not recurse.
  const Schema* inner(const Json& json) {
    if (json.is_false()) return pool_.never();
    unread_.push_back(&json);
    return entry_for(json).schema;
  }

  /// Returns a schema for the same value as the one being read. Nothing satisfies a circle of them.
  const Schema* in_place(const Json& json) {
    const Entry& entry = entry_for(json);
    if (entry.is_begun && !entry.is_read) return pool_.never();
    if (std::ssize(open_) < max_schema_height) read(json);
    if (!entry.is_read || entry.height >= max_schema_height) throw Refusal{"is too deeply nested"};
    open_.back()->height = std::max(open_.back()->height, entry.height + 1);
    return entry.schema;
  }

  std::vector<const Schema*> all_in_place(const Json& list) {
    std::vector<const Schema*> schemas;
    for (const Json& item : list.items) schemas.push_back(in_place(item));
    return schemas;
  }

  void read(const Json& json) {
    Entry& entry = entry_for(json);
    if (std::exchange(entry.is_begun, true)) return;
    open_.push_back(&entry);
    if (json.is(Json::Kind::object)) {
      read_keywords(json, *entry.schema);
    } else if (json.is_false()) {
      entry.schema->types = 0;
    } else if (!json.is_true()) {
      entry.schema->unsupported.push_back(
          {&json, "must hold a schema: an object or a boolean", all});
    }
    open_.pop_back();
    entry.is_read = true;
  }

  void read_keywords(const Json& json, Schema& own) {
    Schema* foreign = nullptr;
    // Up to draft 7, `$ref` hides the keywords beside it.
    const bool is_only_reference = draft_ <= 7 && json.find("$ref") != nullptr;
    for (const Json& keyword : json.items) {
      const Assertion* assertion = std::ranges::find(assertions, keyword.key, &Assertion::keyword);
      if (assertion == std::end(assertions) || is_idle(keyword)) continue;
      if (is_only_reference && keyword.key != "$ref") continue;
      const bool is_foreign = draft_ < assertion->first_draft || draft_ > assertion->last_draft;
      if (is_foreign && foreign == nullptr)
        own.from_other_drafts = foreign = &pool_.add({.source = &json});
      Schema& schema = is_foreign ? *foreign : own;
      if (assertion->applies_to != all) schema.constrained_types |= assertion->applies_to;

      const auto refuse = [&](std::string_view why) {
        schema.unsupported.push_back({&keyword, why, assertion->applies_to});
      };
      try {
        if ((types_of(keyword) & assertion->takes) == 0)
          throw Refusal{"has a value of the wrong type"};
        if (assertion->applies_to == all) read_general(keyword, json, schema);
        if (assertion->applies_to == objects) read_for_objects(keyword, schema);
        if (assertion->applies_to == arrays) read_for_arrays(keyword, json, schema);
        if (assertion->applies_to == strings) read_for_strings(keyword, schema);
        if (assertion->applies_to == numbers) read_for_numbers(keyword, json, schema.numbers);
      } catch (const Refusal& refusal) {
        refuse(refusal.why);
      } catch (const UnsupportedPattern&) {
        refuse("has a back-reference, a lookaround or other syntax that is not supported");
      } catch (const TooComplex&) {
        refuse("is too large to enforce");
      }
    }

    // These mean "the rest", which is unknown if the keyword before them is passed over.
    for (const Schema::Unsupported& skipped : own.unsupported) {
      const std::string& key = skipped.keyword->key;
      if (key == "properties" || key == "patternProperties") own.other_properties = nullptr;
      if (key == "prefixItems") own.other_items = nullptr;
    }
  }

  void read_general(const Json& keyword, const Json& json, Schema& schema) {
    const std::string& key = keyword.key;
    if (key == "type") {
      // `nullable` is OpenAPI's. A validator of JSON Schema ignores it, and rejects the null.
      schema.types = named_types(keyword) | (!is_strict_ && json["nullable"].is_true() ? nulls : 0);
    } else if (key == "const" || key == "enum") {
      ValueSet values;
      for (const Json& value : key == "enum" ? std::span(keyword.items) : std::span(&keyword, 1)) {
        std::string spelling = canonical_spelling(value);
        if (!schema.values || schema.values->contains(spelling))
          values.emplace(std::move(spelling), &value);
      }
      schema.values = std::move(values);
    } else if (key == "$ref") {
      const Json* target = references_.target(keyword);
      if (target == nullptr) throw Refusal{"must point to a part of the same schema"};
      schema.all_of.push_back(in_place(*target));
    } else if (key == "allOf") {
      for (const Schema* part : all_in_place(keyword)) schema.all_of.push_back(part);
    } else if (key == "anyOf" || key == "oneOf") {
      schema.unions.push_back({&keyword, all_in_place(keyword), key == "oneOf"});
    } else if (key == "not") {
      schema.negations.push_back({&keyword, in_place(keyword)});
    } else if (key == "if") {
      read_condition(keyword, json, schema);
    } else {
      throw Refusal{"is not a supported keyword"};
    }
  }

  void read_condition(const Json& keyword, const Json& json, Schema& schema) {
    if (!json.find("then") && !json.find("else")) return;
    const Schema* condition = in_place(keyword);
    Schema& holds = pool_.add({.all_of = {condition}});
    Schema& fails = pool_.add({.negations = {{&keyword, condition}}});
    if (const Json* then = json.find("then")) holds.all_of.push_back(in_place(*then));
    if (const Json* otherwise = json.find("else")) fails.all_of.push_back(in_place(*otherwise));
    schema.unions.push_back({&keyword, {&holds, &fails}});
  }

  void read_for_objects(const Json& keyword, Schema& schema) {
    const std::string& key = keyword.key;
    if (key == "properties") {
      for (const Json& property : keyword.items) {
        schema.properties[property.key] = inner(property);
        schema.property_order.emplace_back(property.key);
      }
    } else if (key == "patternProperties") {
      for (const Json& property : keyword.items)
        schema.pattern_properties.emplace_back(pool_.pattern(property.key), inner(property));
    } else if (key == "additionalProperties") {
      schema.other_properties = inner(keyword);
      schema.invites_other_members = !keyword.is_false();
    } else if (key == "propertyNames") {
      schema.property_names = inner(keyword);
    } else if (key == "required") {
      schema.required = names_in(keyword);
    } else if (key == "minProperties" || key == "maxProperties") {
      (key == "minProperties" ? schema.num_members.min : schema.num_members.max) =
          count_of(keyword);
    } else if (key.starts_with("depende")) {
      for (const Json& dependency : keyword.items) read_dependency(keyword, dependency, schema);
    } else {
      throw Refusal{"is not a supported keyword"};
    }
  }

  /// Either the member is absent, or it is there with all that depends on it.
  void read_dependency(const Json& keyword, const Json& dependency, Schema& schema) {
    const Schema& absent =
        pool_.add({.constrained_types = objects, .properties = {{dependency.key, pool_.never()}}});
    Schema& present = pool_.add({.constrained_types = objects});
    if (dependency.is(Json::Kind::array)) {
      present.required = names_in(dependency);
    } else {
      present.all_of = {in_place(dependency)};
    }
    present.required.insert(present.required.begin(), dependency.key);
    schema.unions.push_back({&keyword, {&absent, &present}});
  }

  void read_for_arrays(const Json& keyword, const Json& json, Schema& schema) {
    const std::string& key = keyword.key;
    if (key == "prefixItems" || (key == "items" && keyword.is(Json::Kind::array))) {
      schema.first_items.clear();
      for (const Json& item : keyword.items) schema.first_items.push_back(inner(item));
      const Json* others = json.find("additionalItems");
      if (key == "items" && others != nullptr) schema.other_items = inner(*others);
    } else if (key == "items") {
      schema.other_items = inner(keyword);
    } else if (key == "uniqueItems") {
      schema.unique_items = &keyword;
    } else if (key == "minItems" || key == "maxItems") {
      (key == "minItems" ? schema.num_items.min : schema.num_items.max) = count_of(keyword);
    } else {
      throw Refusal{"is not a supported keyword"};
    }
  }

  void read_for_strings(const Json& keyword, Schema& schema) {
    if (keyword.key == "pattern") {
      schema.pattern = pool_.pattern(keyword.text);
    } else if (keyword.key == "format") {
      schema.format = pool_.pattern(format_pattern(keyword.text).value_or(""));
    } else {
      (keyword.key == "minLength" ? schema.length.min : schema.length.max) = count_of(keyword);
    }
  }

  static void read_for_numbers(const Json& keyword, const Json& json, NumberRange& range) {
    if (keyword.is(Json::Kind::boolean)) return;  // in draft 4, it qualifies the bound beside it
    const long double value = number_of(keyword);
    if (keyword.key == "multipleOf") {
      if (value < 1 || value > NumberRange::max_divisor || value != std::floor(value))
        throw Refusal{"is supported only for an integer from 1 to 1,024"};
      range.divisor = static_cast<int>(value);
      return;
    }
    const bool is_min = keyword.key.ends_with("inimum");
    const bool is_exclusive = keyword.key.starts_with("exclusive") ||
                              json[is_min ? "exclusiveMinimum" : "exclusiveMaximum"].is_true();
    is_min ? range.raise_min({value, is_exclusive}) : range.lower_max({value, is_exclusive});
  }

  const Json& document_;
  SchemaPool& pool_;
  int draft_;
  bool is_strict_;
  References references_;
  std::unordered_map<const Json*, Entry> entries_;
  std::vector<const Json*> unread_;
  std::vector<Entry*> open_;  ///< the schemas that are being read, outermost first
};

}  // namespace

TypeSet types_of(const Json& value) {
  constexpr TypeSet by_kind[] = {nulls, booleans, integers, strings, arrays, objects};
  if (!value.is(Json::Kind::number) || value.text.find_first_of(".e") == std::string::npos)
    return by_kind[static_cast<int>(value.kind)];
  const long double number = number_of(value);
  return number == std::floor(number) ? numbers : fractions;
}

// libc++ has no `from_chars` for long double, and `strtold` depends on the locale.
long double number_of(const Json& number) {
  std::istringstream text(number.text);
  text.imbue(std::locale::classic());
  long double value = 0;
  text >> value;
  return value;
}

std::string canonical_spelling(const Json& value) {
  if (value.is(Json::Kind::string)) return fmt::format("{}\"{}", value.text.size(), value.text);
  if (value.is_scalar())
    return types_of(value) == numbers ? fmt::format("{:.0f}", number_of(value) + 0.0L) : value.text;
  std::vector<std::string> items;
  items.reserve(value.items.size());
  for (const Json& item : value.items)
    items.push_back(fmt::format("{}\"{}{},", item.key.size(), item.key, canonical_spelling(item)));
  if (value.is(Json::Kind::object)) std::sort(items.begin(), items.end());
  std::string spelling = value.is(Json::Kind::object) ? "{" : "[";
  for (const std::string& item : items) spelling += item;
  return spelling + ")";
}

const Schema& read_schema(const Json& document, bool is_strict, SchemaPool& pool) {
  return SchemaReader(document, is_strict, pool).read_all();
}

}  // namespace carat
