// Base64, in which histories and requests carry images and audio.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

namespace carat {

inline constexpr std::string_view base64_digits =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

inline std::string to_base64(std::string_view bytes) {
  const auto byte = [&](std::size_t at) {
    return at < bytes.size() ? static_cast<unsigned char>(bytes[at]) : 0;
  };
  std::string text((bytes.size() + 2) / 3 * 4, '=');
  for (std::size_t bit = 0; bit < 8 * bytes.size(); bit += 6) {
    const int pair = byte(bit / 8) << 8 | byte(bit / 8 + 1);
    text[bit / 6] = base64_digits[pair >> (10 - bit % 8) & 63];
  }
  return text;
}

/// Takes the standard or the URL-safe alphabet, with or without padding and line breaks. Returns
/// nullopt if the text has any other character.
inline std::optional<std::string> from_base64(std::string_view text) {
  static constexpr auto values = [] {
    std::array<int, 256> table = {};
    table.fill(-1);
    for (int value = 0; value < 64; ++value) table[base64_digits[value]] = value;
    table['-'] = table['+'];
    table['_'] = table['/'];
    return table;
  }();
  std::string bytes;
  bytes.reserve(text.size() / 4 * 3);
  unsigned bits = 0;
  int num_bits = 0;
  for (const char digit : text.substr(0, text.find_last_not_of("= \r\n") + 1)) {
    const int value = values[static_cast<unsigned char>(digit)];
    if (value < 0 && (digit == ' ' || digit == '\r' || digit == '\n')) continue;
    if (value < 0) return std::nullopt;
    bits = bits << 6 | value;
    num_bits += 6;
    if (num_bits < 8) continue;
    num_bits -= 8;
    bytes += static_cast<char>(bits >> num_bits);
  }
  return bytes;
}

}  // namespace carat
