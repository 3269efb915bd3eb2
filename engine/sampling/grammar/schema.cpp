#include "engine/sampling/grammar/schema.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <set>
#include <utility>

#include "carat/error.h"
#include "engine/sampling/grammar/keywords.h"
#include "engine/sampling/grammar/numbers.h"
#include "engine/sampling/grammar/pattern.h"

namespace carat {
namespace {

using Kind = Json::Kind;
using namespace json_types;

// Both count what references and alternatives expand to.
constexpr int max_depth = 256;
constexpr int max_visits = 1 << 16;

long double to_number(const Json& number) {
  long double value = 0;
  std::from_chars(number.text.data(), number.text.data() + number.text.size(), value);
  return value;
}

class Compiler {
 public:
  Compiler(Notation& notation, const Json& root, const SchemaOptions& options)
      : notation_(notation), grammar_(notation.grammar()), root_(root), options_(options) {}

  Rule value(const Json& schema) { return both(Keywords(), schema); }

  /// Values that satisfy the keywords and the schema alike.
  Rule both(Keywords keywords, const Json& schema) {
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

  /// If it returns, the keyword is to be passed over.
  void refuse(std::string_view key, std::string_view why) const {
    if (options_.strict) fail(key, why);
  }

  /// Takes the keywords that bring in other schemas one at a time.
  Rule combined(Keywords keywords) {
    if (const Json* reference = keywords.remove("$ref")) {
      const Json* target = root_.follow(reference->text);
      if (target == nullptr) fail("$ref", "must point to a part of the same schema");
      return keywords.empty() ? shared(*target) : both(keywords, *target);
    }
    if (const Json* all = keywords.remove("allOf")) {
      if (all->items.size() == 1) return both(keywords, all->items.front());
      refuse("allOf", "is supported only with one schema");
    }
    for (const char* key : {"anyOf", "oneOf"}) {
      const Json* options = keywords.remove(key);
      if (options == nullptr) continue;
      if (options->key == "oneOf" && !are_exclusive(options->items, root_))
        refuse(key, "is supported only if the schemas differ in type, or in a required constant");
      std::vector<Rule> rules;
      for (const Json& option : options->items) rules.push_back(both(keywords, option));
      return grammar_.choice(rules);
    }
    return keywords.find("const") || keywords.find("enum") ? listed(keywords) : typed(keywords);
  }

  Rule shared(const Json& schema) {
    if (const auto known = shared_.find(&schema); known != shared_.end()) return known->second;
    const Rule itself = shared_[&schema] = grammar_.never();
    const Rule rule = value(schema);
    grammar_.extend(itself, rule);
    return shared_[&schema] = rule;
  }

  Rule listed(Keywords keywords) {
    const Json* constant = keywords.remove("const");
    const std::span<const Json> values =
        constant != nullptr ? std::span(constant, 1) : keywords.remove("enum")->items;
    if (const Json* other = keywords.any())
      refuse(other->key, "is not supported beside 'enum' or 'const'");

    std::vector<Rule> rules;
    for (const Json& option : values) {
      if ((type_of(option) & keywords.types()) != 0) rules.push_back(notation_.literal(option));
    }
    return grammar_.choice(rules);
  }

  Rule typed(const Keywords& keywords) {
    if (keywords.empty()) return notation_.any_value();
    const Types types = keywords.likely_types();
    std::vector<Rule> rules;
    if (types & objects) rules.push_back(object(keywords));
    if (types & arrays) rules.push_back(array(keywords));
    if (types & strings) rules.push_back(notation_.string(string(keywords)));
    if (types & integers) {
      rules.push_back(
          number(grammar_, {!(types & fractions), bound(keywords, 1), bound(keywords, -1)}));
    }
    if (types & booleans)
      rules.insert(rules.end(), {grammar_.text("true"), grammar_.text("false")});
    if (types & nulls) rules.push_back(grammar_.text("null"));
    return grammar_.choice(rules);
  }

  Rule value_or_any(const Json* schema) { return schema ? value(*schema) : notation_.any_value(); }

  Rule object(const Keywords& keywords) {
    const Json* properties = keywords.find("properties");
    const Json* others = keywords.find("additionalProperties");
    std::set<std::string_view> required = keywords.required();
    const bool is_map = properties == nullptr || (properties->items.empty() && others != nullptr);
    if (is_map && required.empty()) return notation_.map(value_or_any(others));

    std::vector<Notation::Member> members;
    if (properties != nullptr) {
      for (const Json* property : notation_.order(*properties))
        members.push_back({property->key, value(*property), required.erase(property->key) > 0});
    }
    for (const std::string_view key : required)
      members.push_back({key, value_or_any(others), true});
    return notation_.object(members);
  }

  Rule array(const Keywords& keywords) {
    std::vector<Rule> first;
    if (const Json* prefix = keywords.find("prefixItems")) {
      for (const Json& item : prefix->items) first.push_back(value(item));
    }
    return notation_.array(first, value_or_any(keywords.find("items")),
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
      const std::optional<Rule> rule = pattern_rule(notation_, *pattern);
      if (!rule)
        refuse("pattern", "has a lookaround, a back-reference or other unsupported syntax");
      if (rule && (min > 0 || max != Grammar::unbounded))
        refuse(min > 0 ? "minLength" : "maxLength",
               "is not supported beside 'pattern' or 'format'");
      if (rule) return *rule;
    }
    return grammar_.repeat(notation_.any_character(), min, max);
  }

  int count(const Keywords& keywords, std::string_view key, int otherwise) const {
    const Json* given = keywords.find(key);
    if (given == nullptr) return otherwise;
    const long double value = to_number(*given);
    if (value < 0) fail(key, "must not be negative");
    return static_cast<int>(std::min<long double>(value, Grammar::unbounded));
  }

  /// The tighter of the lower bounds if `sign` is 1, and of the upper ones if it is -1.
  static std::optional<Bound> bound(const Keywords& keywords, int sign) {
    const Json* inclusive = keywords.find(sign > 0 ? "minimum" : "maximum");
    const Json* exclusive = keywords.find(sign > 0 ? "exclusiveMinimum" : "exclusiveMaximum");
    if (exclusive && (!inclusive || sign * to_number(*exclusive) >= sign * to_number(*inclusive)))
      return Bound{to_number(*exclusive), true};
    if (inclusive != nullptr) return Bound{to_number(*inclusive), false};
    return {};
  }

  Notation& notation_;
  Grammar& grammar_;
  const Json& root_;
  SchemaOptions options_;
  std::map<const Json*, Rule> shared_;
  int depth_ = 0;
  int visits_ = 0;
};

}  // namespace

Rule schema_rule(Notation& notation, const Json& schema, const SchemaOptions& options) {
  if (!schema.is(Kind::object) && !schema.is(Kind::boolean))
    throw Error(fmt::format("{}: expected a JSON object", options.name));
  return Compiler(notation, schema, options)
      .both(Keywords(options.is_object ? objects : all_types), schema);
}

}  // namespace carat
