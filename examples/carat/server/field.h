#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace carat::serve {

/// A part of a request's JSON, which knows its own name for errors. Null counts as absent. Whatever
/// finds a wrong type or range throws HttpError.
class Field {
 public:
  /// The body must be an object within the limits.
  static Field parse(std::string_view body);

  explicit operator bool() const;
  bool is_text() const;
  bool is_number() const;
  bool is_list() const;

  /// Absent if this is.
  Field operator[](const std::string& key) const;
  /// This, or else the other.
  Field operator|(const Field& other) const { return *this ? *this : other; }

  /// Empty if it is absent.
  std::vector<Field> list() const;
  std::vector<std::pair<std::string, Field>> members() const;

  std::string text() const;
  std::string text_or(const std::string& otherwise) const { return *this ? text() : otherwise; }
  bool flag_or(bool otherwise) const;
  float number() const;
  int whole(int least, int most) const;
  /// Any integer, in two's complement.
  std::uint64_t bits() const;
  /// As JSON, with members in their order.
  std::string json() const;

  /// "NAME: expected EXPECTED".
  [[noreturn]] void refuse(std::string_view expected) const;
  /// "NAME: PROBLEM".
  [[noreturn]] void fail(std::string_view problem) const;

 private:
  using Json = nlohmann::ordered_json;

  Field(std::shared_ptr<const Json> value, std::string name)
      : value_(std::move(value)), name_(std::move(name)) {}

  Field part(const Json* value, std::string name) const {
    return {{value_, value}, std::move(name)};
  }

  std::shared_ptr<const Json> value_;  ///< shares in the whole document
  std::string name_;
};

}  // namespace carat::serve
