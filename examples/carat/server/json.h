// Reading JSON from requests and writing it to responses, both through nlohmann/json.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace carat::serve {

/// Objects keep their members in order, since the order of a schema's properties matters.
using JsonValue = nlohmann::ordered_json;

/// Returns the value as one line of JSON. Bytes that are not UTF-8 become U+FFFD.
std::string serialize(const JsonValue& value);

/// Adds a member to a serialized object that is not empty. The value is JSON already, and keeps its
/// spelling: parsing it would round a number that has many digits.
std::string with_member(std::string object, std::string_view key, std::string_view json);

/// A part of a request's body that knows its own path, such as `messages[0].role`. A null counts as
/// absent. A wrong type or range throws an HttpError that names the path.
class JsonField {
 public:
  /// Parses a body, which must be an object within the limits on nesting and size. Half of a
  /// surrogate pair becomes U+FFFD.
  static JsonField parse(std::string body);

  /// Whether the field is present.
  explicit operator bool() const;
  bool is_string() const;
  bool is_number() const;
  bool is_array() const;
  bool is_object() const;

  /// Returns a member, which is absent if this field is.
  JsonField operator[](const std::string& key) const;
  /// Returns this field if it is present, and else the other.
  JsonField operator|(const JsonField& other) const { return *this ? *this : other; }

  // An absent field has no items and no members.
  std::vector<JsonField> items() const;
  std::vector<std::pair<std::string, JsonField>> members() const;

  std::string string() const;
  std::string string_or(const std::string& fallback) const { return *this ? string() : fallback; }
  bool boolean_or(bool fallback) const;
  float number() const;
  int integer(int min, int max) const;
  /// Takes any integer of 64 bits, and returns a negative one in two's complement.
  std::uint64_t uint64() const;
  /// Returns the field as JSON, or an empty string if it is absent.
  std::string json() const;
  /// Returns a string as it is, anything else as JSON, and an empty string if the field is absent.
  std::string text() const { return is_string() ? string() : json(); }
  /// Returns a copy of the field, or the fallback if it is absent.
  JsonValue value_or(JsonValue fallback) const;

  /// Returns the choice that the field's string names.
  template <typename T>
  T one_of(const std::map<std::string, T>& choices) const {
    if (const auto chosen = choices.find(string_or("")); chosen != choices.end())
      return chosen->second;
    std::string names;
    for (const auto& choice : choices) names += (names.empty() ? "'" : ", '") + choice.first + "'";
    refuse("one of " + names);
  }

  /// Throws "PATH: expected EXPECTED".
  [[noreturn]] void refuse(std::string_view expected) const;
  /// Throws "PATH: PROBLEM".
  [[noreturn]] void fail(std::string_view problem) const;

 private:
  JsonField(std::shared_ptr<const JsonValue> value, std::string path)
      : value_(std::move(value)), path_(std::move(path)) {}

  JsonField child(const JsonValue* value, std::string path) const {
    return {{value_, value}, std::move(path)};
  }

  std::shared_ptr<const JsonValue> value_;  ///< keeps the whole document alive
  std::string path_;
};

}  // namespace carat::serve
