#pragma once

#include <string_view>

#include "engine/sampling/grammar/notation.h"
#include "engine/text/json.h"

namespace carat {

struct SchemaOptions {
  std::string_view name;   ///< what errors call the schema
  bool strict = true;      ///< false passes over keywords that cannot be enforced
  bool is_object = false;  ///< allows only objects, whatever else the schema would
};

/// A rule for values that satisfy a JSON Schema: all that it matches do, though it leaves out some
/// that would, such as objects with undeclared members. Throws an error that names the keyword.
Rule schema_rule(Notation& notation, const Json& schema, const SchemaOptions& options);

}  // namespace carat
