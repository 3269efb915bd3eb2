// Helpers for ASCII text that, unlike <cctype>, ignore the locale. The program uses them too.
#pragma once

#include <fmt/format.h>

#include <charconv>
#include <cstdint>
#include <locale>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <type_traits>

namespace carat::hub {

inline bool is_alphanumeric(char c) {
  return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

inline bool is_one_of(char c, std::string_view set) {
  return set.find(c) != std::string_view::npos;
}

inline std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return lower;
}

inline std::string_view trim(std::string_view text, std::string_view unwanted = " \t\r\n") {
  const std::size_t first = text.find_first_not_of(unwanted);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(unwanted) - first + 1);
}

/// Parses a decimal number that makes up the whole of `text`.
template <typename T>
std::optional<T> to_number(std::string_view text) {
  T value{};
  if constexpr (std::is_floating_point_v<T>) {  // libc++ has no from_chars for these
    std::istringstream stream{std::string(text)};
    stream.imbue(std::locale::classic());
    if (!(stream >> std::noskipws >> value) || !stream.eof()) return std::nullopt;
  } else {
    const char* end = text.data() + text.size();
    const auto result = std::from_chars(text.data(), end, value);
    if (result.ec != std::errc() || result.ptr != end) return std::nullopt;
  }
  return value;
}

/// Whether `text` is lower-case hexadecimal of this length.
inline bool is_hex(std::string_view text, std::size_t digits) {
  return text.size() == digits && trim(text, "0123456789abcdef").empty();
}

/// Formats a size as in "3.1 GiB".
inline std::string format_size(std::uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  std::string_view prefixes = "KMGT";
  double amount = static_cast<double>(bytes) / 1024;
  for (; amount >= 1024 && prefixes.size() > 1; amount /= 1024) prefixes.remove_prefix(1);
  return fmt::format("{:.1f} {}iB", amount, prefixes.front());
}

}  // namespace carat::hub
