// JSON as schemas and tool calls need it: members keep their order and numbers their spelling. It
// also keeps the parser's heavy header to one file.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace carat {

struct Json {
  enum class Kind { null, boolean, number, string, array, object };

  static constexpr int max_depth = 128;
  static constexpr std::size_t max_members = 4096;  ///< of one object

  /// Throws an error that calls the text `name`.
  static Json parse(std::string_view text, std::string_view name);

  bool is(Kind other) const { return kind == other; }
  bool is_true() const { return is(Kind::boolean) && text == "true"; }
  bool is_false() const { return is(Kind::boolean) && text == "false"; }

  const Json* find(std::string_view name) const;
  /// The member, or null if there is none.
  const Json& operator[](std::string_view name) const;
  /// What a reference such as "#/$defs/Item" points to within this document, if anything.
  const Json* follow(std::string_view reference) const;

  /// The members in the order of the chat format: by key, without regard to case.
  std::vector<const Json*> sorted() const;

  Kind kind = Kind::null;
  std::string text = "null";  ///< a string's characters, or another scalar as Python prints JSON
  std::vector<Json> items = {};
  std::string key = {};  ///< of an object's member
};

/// Appends a byte as it stands between JSON's quotes.
void append_escaped(char byte, std::string& json);

}  // namespace carat
