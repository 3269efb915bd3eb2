// Reading JSON from requests and writing it to responses, both through nlohmann/json.
#pragma once

#include <cstdint>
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

/// A part of a request's body that knows its own path, such as `messages[0].role`. A null counts as
/// absent. A wrong type or range throws an HttpError that names the path.
class JsonField {
 public:
  /// Parses a body, which must be an object within the limits on nesting and size.
  static JsonField parse(std::string_view body);

  /// Whether the field is present.
  explicit operator bool() const;
  bool is_string() const;
  bool is_number() const;
  bool is_array() const;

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
