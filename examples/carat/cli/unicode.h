#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace carat::cli {

struct Character {
  char32_t code;
  std::size_t size;  ///< in bytes
};

/// Decodes the start of `text`, if it is well-formed UTF-8.
std::optional<Character> first_character(std::string_view text);

void append_utf8(std::string& text, char32_t code);

}  // namespace carat::cli
