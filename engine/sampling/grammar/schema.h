// Compiles JSON Schema to a grammar.
#pragma once

#include <string_view>

#include "engine/sampling/grammar/value_rules.h"
#include "engine/text/json.h"

namespace carat {

struct SchemaOptions {
  std::string_view name;   ///< what errors call the schema
  bool strict = true;      ///< false ignores keywords that cannot be enforced
  bool is_object = false;  ///< allows only objects, whatever else the schema would
};

/// Returns a rule that matches only values which satisfy the schema. It leaves out some that would,
/// such as objects with undeclared members. Throws an error that names a bad keyword.
Rule schema_rule(ValueRules& value_rules, const Json& schema, const SchemaOptions& options);

}  // namespace carat
