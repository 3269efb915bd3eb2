#include "examples/carat/cli/unicode.h"

#include <array>
#include <bit>

namespace carat::cli {
namespace {

/// The least code point that needs 2, 3 and 4 bytes.
constexpr std::array<char32_t, 3> least_code = {0x80, 0x800, 0x10000};

}  // namespace

std::optional<Character> first_character(std::string_view text) {
  if (text.empty()) return std::nullopt;
  const unsigned char lead = text.front();
  const std::size_t size = std::countl_one(lead);
  if (size == 0) return Character{lead, 1};
  if (size == 1 || size > 4 || size > text.size()) return std::nullopt;

  char32_t code = lead & (0x7f >> size);
  for (const unsigned char byte : text.substr(1, size - 1)) {
    if ((byte & 0xc0) != 0x80) return std::nullopt;
    code = code << 6 | (byte & 0x3f);
  }
  const bool is_surrogate = code >= 0xd800 && code < 0xe000;
  if (code < least_code[size - 2] || code > 0x10ffff || is_surrogate) return std::nullopt;
  return Character{code, size};
}

void append_utf8(std::string& text, char32_t code) {
  int following = 0;
  for (const char32_t least : least_code) following += code >= least ? 1 : 0;
  constexpr std::array<char32_t, 4> lead = {0, 0xc0, 0xe0, 0xf0};
  text += static_cast<char>(lead[following] | code >> (6 * following));
  while (following-- > 0) text += static_cast<char>(0x80 | (code >> (6 * following) & 0x3f));
}

}  // namespace carat::cli
