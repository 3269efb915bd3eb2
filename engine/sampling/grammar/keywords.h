// What the keywords of JSON Schema mean, as far as that needs no grammar.
#pragma once

#include <functional>
#include <set>
#include <span>
#include <string_view>
#include <vector>

#include "engine/text/json.h"

namespace carat {

/// A set of the types below.
using Types = int;

namespace json_types {
enum : Types {
  nulls = 1,
  booleans = 2,
  integers = 4,
  fractions = 8,
  strings = 16,
  arrays = 32,
  objects = 64,
  all_types = 127
};
}

Types type_of(const Json& value);

/// What one or more schemas together ask of a value. It points into them.
class Keywords {
 public:
  /// Is told of a keyword that cannot be enforced, which is passed over unless it throws.
  using Refuse = std::function<void(std::string_view keyword, std::string_view why)>;

  explicit Keywords(Types types = json_types::all_types) : types_(types) {}

  void add(const Json& schema, const Refuse& refuse);

  /// Whether any value will do.
  bool empty() const;

  // These leave out `type` and `required`, which add up across schemas.
  const Json* find(std::string_view keyword) const;
  const Json* remove(std::string_view keyword);
  const Json* any() const { return others_.empty() ? nullptr : others_.front(); }

  Types types() const { return types_; }
  /// If no type is given, those that the other keywords speak of: `properties` means an object.
  Types likely_types() const;
  std::set<std::string_view> required() const;

 private:
  bool conflicts(const Json& keyword, std::size_t earlier) const;

  Types types_;
  std::vector<const Json*> required_;
  std::vector<const Json*> others_;
};

/// Whether it is plain that no value satisfies two of the schemas, which are parts of `root`.
bool are_exclusive(std::span<const Json> schemas, const Json& root);

}  // namespace carat
