// Compiles JSON Schema to a grammar.
#pragma once

#include <string>
#include <vector>

#include "engine/sampling/grammar/value_rules.h"
#include "engine/text/json.h"

namespace carat {

struct SchemaOptions {
  std::string name;        ///< what errors call the schema
  bool strict = true;      ///< false passes over what cannot be enforced, and so allows more
  bool is_object = false;  ///< allows only objects, whatever else the schema would
};

/// Compiles the schemas of one grammar, within one budget.
class SchemaCompiler {
 public:
  explicit SchemaCompiler(Grammar& grammar) : grammar_(grammar) {}

  /// Returns a rule that matches only values which satisfy the schema. It leaves out some that
  /// would, such as objects with undeclared members. For a strict schema that cannot be enforced,
  /// it throws an error that names the keyword and its path.
  Rule add(ValueRules& value_rules, const Json& document, const SchemaOptions& options);

  /// Finds the productive rules of the whole grammar. Throws if no value satisfies a strict schema,
  /// and widens any other such schema until some do.
  void finish();

 private:
  class Document;

  struct Compiled {
    Rule rule;
    Rule fallback;
    std::vector<Rule> simple_parts;  ///< the rules in it that hold no members
    Rule any_value;
    std::string complaint;  ///< the error if it is unproductive; empty unless it is strict
  };

  Grammar& grammar_;
  WorkBudget budget_;
  std::vector<Compiled> compiled_;
};

}  // namespace carat
