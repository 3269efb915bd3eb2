#include "engine/sampling/grammar/schema.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <locale>
#include <map>
#include <set>
#include <span>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "carat/error.h"
#include "engine/sampling/grammar/pattern.h"

namespace carat {
namespace {

using Kind = Json::Kind;

/// A set of the types below.
using TypeSet = int;

enum : TypeSet {
  nulls = 1,
  booleans = 2,
  integers = 4,
  fractions = 8,
  strings = 16,
  arrays = 32,
  objects = 64,
  all_types = 127
};

constexpr TypeSet numbers = integers | fractions;
constexpr std::size_t max_exclusive = 256;  // as every pair is compared

struct Assertion {
  std::string_view keyword;
  TypeSet takes;
  TypeSet applies_to = 0;
};

constexpr TypeSet a_schema = objects | booleans;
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

constexpr std::pair<std::string_view, TypeSet> type_names[] = {
    {"null", nulls},     {"boolean", booleans}, {"integer", integers}, {"number", numbers},
    {"string", strings}, {"array", arrays},     {"object", objects}};

TypeSet type_of(const Json& value) {
  if (value.is(Kind::number))
    return value.text.find_first_of(".e") == std::string::npos ? integers : fractions;
  constexpr TypeSet by_kind[] = {nulls, booleans, 0, strings, arrays, objects};
  return by_kind[static_cast<int>(value.kind)];
}

const Assertion* find_assertion(std::string_view keyword) {
  const Assertion* found = std::ranges::find(assertions, keyword, &Assertion::keyword);
  return found == std::end(assertions) ? nullptr : found;
}

/// Also true for two keywords that generators write with a value that restricts nothing.
bool is_annotation(const Json& keyword) {
  if (keyword.key == "uniqueItems") return keyword.is_false();
  if (keyword.key == "propertyNames")
    return keyword.items.size() == 1 && keyword["type"].text == "string";
  return keyword.key.starts_with("x-") || std::ranges::count(annotations, keyword.key) > 0;
}

/// Returns 0 if a name is unknown.
TypeSet named_types(const Json& type) {
  TypeSet types = 0;
  for (const Json& name : type.is(Kind::array) ? std::span(type.items) : std::span(&type, 1)) {
    const auto* known =
        std::ranges::find(type_names, name.text, &std::pair<std::string_view, TypeSet>::first);
    if (known == std::end(type_names)) return 0;
    types |= known->second;
  }
  return types;
}

/// Honours OpenAPI's `nullable`, which the chat template shows to the model.
TypeSet allowed_types(const Json& schema) {
  const Json* type = schema.find("type");
  if (type == nullptr) return all_types;
  return named_types(*type) | (schema["nullable"].is_true() ? nulls : 0);
}

/// Returns the only value that the schema allows, if that is a string, an integer or a boolean.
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
  const TypeSet common = allowed_types(a) & allowed_types(b);
  if (common == 0 || differ_in_constant(a, b)) return true;
  return common == objects && std::ranges::any_of(a["required"].items, [&](const Json& name) {
           return differ_in_constant(a["properties"][name.text], b["properties"][name.text]) &&
                  std::ranges::count(b["required"].items, name.text, &Json::text) > 0;
         });
}

/// The keywords of one or more schemas that a value must satisfy together. It points into them.
class Keywords {
 public:
  /// Is called for a keyword that cannot be enforced. Unless it throws, the keyword is ignored.
  using Refuse = std::function<void(std::string_view keyword, std::string_view why)>;

  explicit Keywords(TypeSet types = all_types) : types_(types) {}

  void add(const Json& schema, const Refuse& refuse);

  /// Whether any value will do.
  bool empty() const;

  // These leave out `type` and `required`, which add up across schemas.
  const Json* find(std::string_view keyword) const;
  const Json* remove(std::string_view keyword);
  const Json* any() const { return others_.empty() ? nullptr : others_.front(); }

  TypeSet types() const { return types_; }
  /// Without a `type`, returns the types that other keywords imply: `properties` means an object.
  TypeSet likely_types() const;
  std::set<std::string_view> required() const;

 private:
  bool conflicts(const Json& keyword, std::size_t earlier) const;

  TypeSet types_;
  std::vector<const Json*> required_;
  std::vector<const Json*> others_;
};

void Keywords::add(const Json& schema, const Refuse& refuse) {
  if (schema.is_false()) types_ = 0;
  const std::size_t earlier = others_.size();
  for (const Json& keyword : schema.items) {
    if (is_annotation(keyword)) continue;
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

TypeSet Keywords::likely_types() const {
  TypeSet implied = required_.empty() ? 0 : objects;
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

/// Whether it is evident that no value satisfies two of the schemas, which are parts of `root`.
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

// Both count what references and alternatives expand to.
constexpr int max_depth = 256;
constexpr int max_visits = 1 << 16;

/// libc++ has no `from_chars` for long double, and `strtold` depends on the locale.
long double to_number(const Json& number) {
  std::istringstream text(number.text);
  text.imbue(std::locale::classic());
  long double value = 0;
  text >> value;
  return value;
}

class SchemaCompiler {
 public:
  SchemaCompiler(ValueRules& value_rules, const Json& root, const SchemaOptions& options)
      : value_rules_(value_rules),
        grammar_(value_rules.grammar()),
        root_(root),
        options_(options) {}

  Rule value(const Json& schema) { return intersection(Keywords(), schema); }

  /// Matches values that satisfy both the keywords and the schema.
  Rule intersection(Keywords keywords, const Json& schema) {
    if (!schema.is(Kind::object) && !schema.is(Kind::boolean))
      fail(schema.key, "must hold a schema: an object or a boolean");
    if (++visits_ > max_visits || ++depth_ > max_depth)
      throw Error(fmt::format("{}: too large or too deeply nested to enforce", options_.name));
    keywords.add(schema, [&](std::string_view key, std::string_view why) { refuse(key, why); });
    const Rule rule = combined(keywords);
    --depth_;
    return rule;
  }

 private:
  [[noreturn]] void fail(std::string_view key, std::string_view why) const {
    throw Error(fmt::format("{}: '{}' {}", options_.name, key, why));
  }

  /// If it returns, the keyword is to be ignored.
  void refuse(std::string_view key, std::string_view why) const {
    if (options_.strict) fail(key, why);
  }

  /// Takes the keywords that bring in other schemas one at a time.
  Rule combined(Keywords keywords) {
    if (const Json* reference = keywords.remove("$ref")) {
      const Json* target = root_.follow(reference->text);
      if (target == nullptr) fail("$ref", "must point to a part of the same schema");
      return keywords.empty() ? reference_rule(*target) : intersection(keywords, *target);
    }
    if (const Json* all = keywords.remove("allOf")) {
      if (all->items.size() == 1) return intersection(keywords, all->items.front());
      refuse("allOf", "is supported only with one schema");
    }
    for (const char* key : {"anyOf", "oneOf"}) {
      const Json* options = keywords.remove(key);
      if (options == nullptr) continue;
      if (options->key == "oneOf" && !are_exclusive(options->items, root_))
        refuse(key, "is supported only if the schemas differ in type, or in a required constant");
      std::vector<Rule> rules;
      for (const Json& option : options->items) rules.push_back(intersection(keywords, option));
      return grammar_.choice(rules);
    }
    return keywords.find("const") || keywords.find("enum") ? enumerated(keywords) : typed(keywords);
  }

  Rule reference_rule(const Json& schema) {
    if (const auto known = reference_rules_.find(&schema); known != reference_rules_.end())
      return known->second;
    const Rule itself = reference_rules_[&schema] = grammar_.never();
    const Rule rule = value(schema);
    grammar_.extend(itself, rule);
    return reference_rules_[&schema] = rule;
  }

  Rule enumerated(Keywords keywords) {
    const Json* constant = keywords.remove("const");
    const std::span<const Json> values =
        constant != nullptr ? std::span(constant, 1) : keywords.remove("enum")->items;
    if (const Json* other = keywords.any())
      refuse(other->key, "is not supported beside 'enum' or 'const'");

    std::vector<Rule> rules;
    for (const Json& option : values) {
      if ((type_of(option) & keywords.types()) != 0) rules.push_back(value_rules_.literal(option));
    }
    return grammar_.choice(rules);
  }

  Rule typed(const Keywords& keywords) {
    if (keywords.empty()) return value_rules_.any_value();
    const TypeSet types = keywords.likely_types();
    std::vector<Rule> rules;
    if (types & objects) rules.push_back(object(keywords));
    if (types & arrays) rules.push_back(array(keywords));
    if (types & strings) rules.push_back(value_rules_.string(string(keywords)));
    if (types & integers) {
      rules.push_back(
          number(grammar_, {!(types & fractions), bound(keywords, 1), bound(keywords, -1)}));
    }
    if (types & booleans)
      rules.insert(rules.end(), {grammar_.text("true"), grammar_.text("false")});
    if (types & nulls) rules.push_back(grammar_.text("null"));
    return grammar_.choice(rules);
  }

  Rule value_or_any(const Json* schema) {
    return schema ? value(*schema) : value_rules_.any_value();
  }

  Rule object(const Keywords& keywords) {
    const Json* properties = keywords.find("properties");
    const Json* others = keywords.find("additionalProperties");
    std::set<std::string_view> required = keywords.required();
    const bool is_map = properties == nullptr || (properties->items.empty() && others != nullptr);
    if (is_map && required.empty()) return value_rules_.map(value_or_any(others));

    std::vector<ValueRules::Member> members;
    if (properties != nullptr) {
      for (const Json* property : value_rules_.order(*properties))
        members.push_back({property->key, value(*property), required.erase(property->key) > 0});
    }
    for (const std::string_view key : required)
      members.push_back({key, value_or_any(others), true});
    return value_rules_.object(members);
  }

  Rule array(const Keywords& keywords) {
    std::vector<Rule> first;
    if (const Json* prefix = keywords.find("prefixItems")) {
      for (const Json& item : prefix->items) first.push_back(value(item));
    }
    return value_rules_.array(first, value_or_any(keywords.find("items")),
                              count(keywords, "minItems", 0),
                              count(keywords, "maxItems", Grammar::unbounded));
  }

  Rule string(const Keywords& keywords) {
    const int min = count(keywords, "minLength", 0);
    const int max = count(keywords, "maxLength", Grammar::unbounded);
    const Json* format = keywords.find("format");
    std::optional<std::string> pattern = format ? format_pattern(format->text) : std::nullopt;
    if (const Json* given = keywords.find("pattern")) pattern = given->text;
    if (pattern) {
      const std::optional<Rule> rule = pattern_rule(value_rules_, *pattern);
      if (!rule)
        refuse("pattern", "has a lookaround, a back-reference or other unsupported syntax");
      if (rule && (min > 0 || max != Grammar::unbounded))
        refuse(min > 0 ? "minLength" : "maxLength",
               "is not supported beside 'pattern' or 'format'");
      if (rule) return *rule;
    }
    return grammar_.repeat(value_rules_.any_character(), min, max);
  }

  int count(const Keywords& keywords, std::string_view key, int fallback) const {
    const Json* given = keywords.find(key);
    if (given == nullptr) return fallback;
    const long double value = to_number(*given);
    if (value < 0) fail(key, "must not be negative");
    return static_cast<int>(std::min<long double>(value, Grammar::unbounded));
  }

  /// Returns the tighter of the lower bounds if `sign` is 1, and of the upper ones if it is -1.
  static std::optional<Bound> bound(const Keywords& keywords, int sign) {
    const Json* inclusive = keywords.find(sign > 0 ? "minimum" : "maximum");
    const Json* exclusive = keywords.find(sign > 0 ? "exclusiveMinimum" : "exclusiveMaximum");
    if (exclusive && (!inclusive || sign * to_number(*exclusive) >= sign * to_number(*inclusive)))
      return Bound{to_number(*exclusive), true};
    if (inclusive != nullptr) return Bound{to_number(*inclusive), false};
    return {};
  }

  ValueRules& value_rules_;
  Grammar& grammar_;
  const Json& root_;
  SchemaOptions options_;
  std::map<const Json*, Rule> reference_rules_;
  int depth_ = 0;
  int visits_ = 0;
};

}  // namespace

Rule schema_rule(ValueRules& value_rules, const Json& schema, const SchemaOptions& options) {
  if (!schema.is(Kind::object) && !schema.is(Kind::boolean))
    throw Error(fmt::format("{}: expected a JSON object", options.name));
  const TypeSet types = schema.find("type") ? named_types(schema["type"]) : all_types;
  if (options.is_object && types != 0 && (types & objects) == 0)
    throw Error(fmt::format("{}: 'type' must be 'object', as arguments have names", options.name));
  return SchemaCompiler(value_rules, schema, options)
      .intersection(Keywords(options.is_object ? objects : all_types), schema);
}

}  // namespace carat
