// What several schemas say together about one value.
#pragma once

#include <set>
#include <span>
#include <string_view>
#include <vector>

#include "engine/sampling/grammar/schema.h"

namespace carat {

using Schemas = std::vector<const Schema*>;

/// Schemas that a value must all satisfy. Its answers leave out the unions and the negations among
/// them, which it only collects.
class Conjunction {
 public:
  /// Validators differ over some values, such as by their dialect of regular expressions.
  enum class Reading {
    narrow,  ///< takes a value for valid if all validators do; this is for what is written
    wide,    ///< takes it for valid if any may; this is for a schema that must fail
  };

  Conjunction(const Schemas& schemas, Reading reading, WorkBudget& budget);

  /// Adds a schema, which may be null, with all that its `$ref` and `allOf` bring in.
  void add(const Schema* schema);
  void add(const Schema::Negation& negation) { negations_.push_back(negation); }

  /// The schemas that have assertions of their own.
  const Schemas& parts() const { return parts_; }
  /// The same without any that only repeats the others' `type`, so that more rules are shared.
  Schemas essential_parts() const;
  const std::vector<const Schema::Union*>& unions() const { return unions_; }
  const std::vector<Schema::Negation>& negations() const { return negations_; }
  bool is_plain() const { return unions_.empty() && negations_.empty(); }
  /// Whether the wide reading has left out keywords of other drafts.
  bool has_omissions() const { return has_omissions_; }

  TypeSet types() const;
  /// Without a `type`, returns the types that other keywords imply: `properties` means an object.
  TypeSet likely_types() const;

  /// Whether it has an `enum` or a `const`.
  bool is_enumerated() const;
  /// Returns those of their values that it admits.
  ValueSet values() const;
  /// Of an array or an object, it looks only at the type.
  bool admits(const Json& value) const;

  NumberRange numbers() const;
  CountRange count(CountRange Schema::*what) const;

  std::size_t num_first_items() const;
  Schemas item(std::size_t index) const;

  /// The keys of `properties` and then the others of `required`, in the schemas' order.
  std::vector<std::string_view> named_keys() const;
  std::set<std::string_view> required() const;
  Schemas member(std::string_view key) const;
  /// Whether members are written that are neither named nor matched by `patternProperties`. They
  /// are valid by default, but beside `properties` they are seldom wanted unless a keyword says so.
  bool is_open() const;

  Conjunction narrow(const Schemas& schemas) const { return {schemas, Reading::narrow, *budget_}; }
  Conjunction wide(const Schemas& schemas) const { return {schemas, Reading::wide, *budget_}; }

 private:
  bool admits_text(const Schema& part, const std::string& text) const;

  Reading reading_;
  WorkBudget* budget_;
  Schemas added_;
  Schemas parts_;
  std::vector<const Schema::Union*> unions_;
  std::vector<Schema::Negation> negations_;
  bool has_omissions_ = false;
};

}  // namespace carat
