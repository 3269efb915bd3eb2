#include "engine/sampling/grammar/keywords.h"

#include <algorithm>
#include <utility>

namespace carat {
namespace {

using Kind = Json::Kind;
using namespace json_types;

constexpr Types numbers = integers | fractions;
constexpr std::size_t max_exclusive = 256;  // as every pair is compared

struct Assertion {
  std::string_view keyword;
  Types takes;
  Types applies_to = 0;
};

constexpr Types a_schema = objects | booleans;
constexpr Assertion assertions[] = {
    {"$ref", strings},
    {"allOf", arrays},
    {"anyOf", arrays},
    {"oneOf", arrays},
    {"const", all_types},
    {"enum", arrays},
    {"type", strings | arrays},
    {"properties", objects, objects},
    {"required", arrays, objects},
    {"additionalProperties", a_schema, objects},
    {"items", a_schema, arrays},
    {"prefixItems", arrays, arrays},
    {"minItems", integers, arrays},
    {"maxItems", integers, arrays},
    {"minLength", integers, strings},
    {"maxLength", integers, strings},
    {"pattern", strings, strings},
    {"format", strings},
    {"minimum", numbers, numbers},
    {"maximum", numbers, numbers},
    {"exclusiveMinimum", numbers, numbers},
    {"exclusiveMaximum", numbers, numbers},
};

// clang-format off
constexpr std::string_view annotations[] = {
    "$comment", "$defs", "$id", "$schema", "contentEncoding", "contentMediaType", "default",
    "definitions", "deprecated", "description", "discriminator", "example", "examples", "nullable",
    "readOnly", "title", "writeOnly",
};
// clang-format on

constexpr std::pair<std::string_view, Types> type_names[] = {
    {"null", nulls},     {"boolean", booleans}, {"integer", integers}, {"number", numbers},
    {"string", strings}, {"array", arrays},     {"object", objects}};

const Assertion* find_assertion(std::string_view keyword) {
  const Assertion* found = std::ranges::find(assertions, keyword, &Assertion::keyword);
  return found == std::end(assertions) ? nullptr : found;
}

/// Generators write some keywords with the one value for which they ask nothing.
bool asks_nothing(const Json& keyword) {
  if (keyword.key == "uniqueItems") return keyword.is_false();
  if (keyword.key == "propertyNames")
    return keyword.items.size() == 1 && keyword["type"].text == "string";
  return keyword.key.starts_with("x-") || std::ranges::count(annotations, keyword.key) > 0;
}

/// 0 if a name is unknown.
Types named_types(const Json& type) {
  Types types = 0;
  for (const Json& name : type.is(Kind::array) ? std::span(type.items) : std::span(&type, 1)) {
    const auto* known =
        std::ranges::find(type_names, name.text, &std::pair<std::string_view, Types>::first);
    if (known == std::end(type_names)) return 0;
    types |= known->second;
  }
  return types;
}

/// With OpenAPI's `nullable`, which the chat format shows to the model.
Types allowed_types(const Json& schema) {
  const Json* type = schema.find("type");
  if (type == nullptr) return all_types;
  return named_types(*type) | (schema["nullable"].is_true() ? nulls : 0);
}

/// The one string, or whole number, that the schema allows.
const Json* constant_of(const Json& schema) {
  const Json* value =
      schema["enum"].items.size() == 1 ? schema["enum"].items.data() : schema.find("const");
  return value != nullptr && (type_of(*value) & (strings | integers | booleans)) ? value : nullptr;
}

bool differ_in_constant(const Json& a, const Json& b) {
  const Json* first = constant_of(a);
  const Json* second = constant_of(b);
  return first != nullptr && second != nullptr && first->text != second->text;
}

bool are_exclusive(const Json& a, const Json& b) {
  const Types common = allowed_types(a) & allowed_types(b);
  if (common == 0 || differ_in_constant(a, b)) return true;
  return common == objects && std::ranges::any_of(a["required"].items, [&](const Json& name) {
           return differ_in_constant(a["properties"][name.text], b["properties"][name.text]) &&
                  std::ranges::count(b["required"].items, name.text, &Json::text) > 0;
         });
}

}  // namespace

Types type_of(const Json& value) {
  if (value.is(Kind::number))
    return value.text.find_first_of(".e") == std::string::npos ? integers : fractions;
  constexpr Types by_kind[] = {nulls, booleans, 0, strings, arrays, objects};
  return by_kind[static_cast<int>(value.kind)];
}

void Keywords::add(const Json& schema, const Refuse& refuse) {
  if (schema.is_false()) types_ = 0;
  const std::size_t earlier = others_.size();
  for (const Json& keyword : schema.items) {
    if (asks_nothing(keyword)) continue;
    const Assertion* assertion = find_assertion(keyword.key);
    if (assertion == nullptr) {
      refuse(keyword.key, "is not a supported keyword");
    } else if ((type_of(keyword) & assertion->takes) == 0) {
      refuse(keyword.key, "has a value of the wrong type");
    } else if (keyword.key == "type") {
      const bool is_known = named_types(keyword) != 0;
      if (!is_known) refuse(keyword.key, "names an unknown type");
      types_ &= is_known ? allowed_types(schema) : all_types;
    } else if (keyword.key == "required") {
      required_.push_back(&keyword);
    } else if (conflicts(keyword, earlier)) {
      refuse(keyword.key, "is not supported both beside and inside $ref, allOf, anyOf or oneOf");
    } else {
      others_.push_back(&keyword);
    }
  }
}

/// `additionalProperties` and `items` mean "the rest" of their own schema, and of no other.
bool Keywords::conflicts(const Json& keyword, std::size_t earlier) const {
  const auto family = [](std::string_view key) {
    return key == "additionalProperties" ? "properties" : key == "prefixItems" ? "items" : key;
  };
  return std::ranges::any_of(std::span(others_).first(earlier), [&](const Json* other) {
    return family(other->key) == family(keyword.key);
  });
}

bool Keywords::empty() const { return types_ == all_types && required_.empty() && others_.empty(); }

const Json* Keywords::find(std::string_view keyword) const {
  const auto found = std::ranges::find(others_, keyword, &Json::key);
  return found == others_.end() ? nullptr : *found;
}

const Json* Keywords::remove(std::string_view keyword) {
  const Json* found = find(keyword);
  std::erase(others_, found);
  return found;
}

Types Keywords::likely_types() const {
  Types implied = required_.empty() ? 0 : objects;
  for (const Json* keyword : others_) implied |= find_assertion(keyword->key)->applies_to;
  return types_ == all_types && implied != 0 ? implied : types_;
}

std::set<std::string_view> Keywords::required() const {
  std::set<std::string_view> names;
  for (const Json* list : required_) {
    for (const Json& name : list->items) names.insert(name.text);
  }
  return names;
}

bool are_exclusive(std::span<const Json> schemas, const Json& root) {
  if (schemas.size() > max_exclusive) return false;
  std::vector<const Json*> seen;
  for (const Json& given : schemas) {
    const Json* target = root.follow(given["$ref"].text);
    const Json& schema = target != nullptr ? *target : given;
    if (!std::ranges::all_of(seen,
                             [&](const Json* other) { return are_exclusive(schema, *other); }))
      return false;
    seen.push_back(&schema);
  }
  return true;
}

}  // namespace carat
