// Helpers for ASCII text that, unlike <cctype>, ignore the locale.
#pragma once

#include <charconv>
#include <locale>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <type_traits>

#include "engine/hub/text.h"

namespace carat::cli {

using hub::is_alphanumeric;
using hub::lower_case;
using hub::trim;

inline bool is_one_of(char c, std::string_view set) {
  return set.find(c) != std::string_view::npos;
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

}  // namespace carat::cli
