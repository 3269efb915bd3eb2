// A JSON Schema in a form that is the same for every draft, with its references resolved.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/sampling/grammar/number_rules.h"
#include "engine/sampling/grammar/pattern.h"
#include "engine/text/json.h"

namespace carat {

/// A set of the types below.
using TypeSet = int;

namespace json_types {
enum : TypeSet {
  nulls = 1,
  booleans = 2,
  integers = 4,
  fractions = 8,
  strings = 16,
  arrays = 32,
  objects = 64,
  numbers = integers | fractions,
  all = 127
};
}

/// A number such as 1.0 has two types, since the drafts disagree on whether it is an integer.
TypeSet types_of(const Json& value);
long double number_of(const Json& number);

/// JSON values, each under a spelling that all the values equal to it share.
using ValueSet = std::map<std::string, const Json*>;
std::string canonical_spelling(const Json& value);

struct CountRange {
  bool is_free() const { return min == 0 && max == Grammar::unbounded; }
  bool contains(std::size_t count) const {
    return std::cmp_less_equal(min, count) && std::cmp_less_equal(count, max);
  }

  int min = 0;
  int max = Grammar::unbounded;
};

/// One schema object. A null pointer to a schema stands for one that allows anything.
struct Schema {
  /// A value must satisfy one of the options: `anyOf`, `oneOf`, `if` or a dependency.
  struct Union {
    const Json* keyword;
    std::vector<const Schema*> options = {};
    bool is_exclusive = false;  ///< and no other
  };

  /// A value must not satisfy the schema.
  struct Negation {
    const Json* keyword;
    const Schema* schema;
    bool is_derived = false;  ///< it is only one of the ways to meet another negation
  };

  struct Unsupported {
    const Json* keyword;
    std::string_view why;
    TypeSet applies_to;
  };

  /// Whether it says anything of a value apart from the other schemas that it brings in.
  bool has_assertions() const { return types != json_types::all || !asserts_only_types(); }

  bool asserts_only_types() const {
    return !values && constrained_types == 0 && !invites_other_members && unsupported.empty();
  }

  const Json* source = nullptr;  ///< null for one that was derived from others
  TypeSet types = json_types::all;
  TypeSet constrained_types = 0;  ///< those for which it has one of the keywords below
  std::optional<ValueSet> values = {};

  NumberRange numbers = {};

  CountRange length = {};
  const Pattern* pattern = nullptr;
  const Pattern* format = nullptr;
  const Automaton* texts = nullptr;

  CountRange num_items = {};
  std::vector<const Schema*> first_items = {};
  const Schema* other_items = nullptr;
  const Json* unique_items = nullptr;  ///< the keyword, if it is true

  CountRange num_members = {};
  std::map<std::string_view, const Schema*> properties = {};
  std::vector<std::string_view> property_order = {};
  std::vector<std::string_view> required = {};
  std::vector<std::pair<const Pattern*, const Schema*>> pattern_properties = {};
  const Schema* other_properties = nullptr;
  const Schema* property_names = nullptr;
  bool invites_other_members = false;

  std::vector<const Schema*> all_of = {};
  /// Keywords that the schema's own draft does not define. They are enforced, but a validator may
  /// ignore them, so breaking one does not count as failing the schema.
  const Schema* from_other_drafts = nullptr;
  std::vector<Union> unions = {};
  std::vector<Negation> negations = {};
  std::vector<Unsupported> unsupported = {};
};

/// Owns the schemas of one document, and those that are derived from them.
class SchemaPool {
 public:
  explicit SchemaPool(WorkBudget& budget) : budget_(budget) {}

  Schema& add(Schema schema) { return schemas_.emplace_back(std::move(schema)); }
  const Schema* never() const { return &never_; }
  const Automaton* keep(Automaton texts) { return &automata_.emplace_back(std::move(texts)); }

  /// Throws as Pattern's constructor does.
  const Pattern* pattern(const std::string& source) {
    return &patterns_.try_emplace(source, source, budget_).first->second;
  }

  WorkBudget& budget() const { return budget_; }

 private:
  WorkBudget& budget_;
  Schema never_ = {.types = 0};
  std::deque<Schema> schemas_;
  std::deque<Automaton> automata_;
  std::map<std::string, Pattern> patterns_;
};

/// Reads all that the document's root refers to. What is malformed or cannot be enforced becomes
/// `Schema::unsupported`, so it never throws. The schemas point into the document.
const Schema& read_schema(const Json& document, bool is_strict, SchemaPool& pool);

}  // namespace carat
