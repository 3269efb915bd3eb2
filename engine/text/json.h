// JSON for schemas and tool calls. nlohmann/json parses and escapes it. The tree is a type of its
// own, because the chat template needs every digit of a large integer, and so that only one file
// compiles the library's header.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace carat {

struct Json {
  enum class Kind { null, boolean, number, string, array, object };

  static constexpr int max_depth = 128;
  static constexpr std::size_t max_members = 4096;  ///< of one object

  /// Throws for bad JSON, with an error in which `name` stands for the text.
  static Json parse(std::string_view text, std::string_view name);

  bool is(Kind other) const { return kind == other; }
  bool is_scalar() const { return !is(Kind::array) && !is(Kind::object); }
  bool is_true() const { return is(Kind::boolean) && text == "true"; }
  bool is_false() const { return is(Kind::boolean) && text == "false"; }

  const Json* find(std::string_view name) const;
  /// Returns the member, or a null value if there is none.
  const Json& operator[](std::string_view name) const;
  /// Resolves a reference within this document, such as "#/$defs/Item", or returns nullptr.
  const Json* follow(std::string_view reference) const;

  /// Returns the members in the chat template's order: by key, without regard to case.
  std::vector<const Json*> sorted() const;

  Kind kind = Kind::null;
  std::string text = "null";  ///< a string's characters, or another scalar as Python prints JSON
  std::vector<Json> items = {};
  std::string key = {};  ///< of an object's member
};

/// Returns the text as a JSON string, with its quotes.
std::string to_json_string(std::string_view text);

}  // namespace carat
