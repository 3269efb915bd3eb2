#include "examples/carat/chat/image_file.h"

#include <fmt/format.h>

#include <charconv>
#include <cstdlib>
#include <string>

#include "carat/error.h"
#include "engine/media/decode.h"
#include "examples/carat/cli/files.h"
#include "examples/carat/cli/strings.h"

namespace carat::cli {
namespace {

/// A PNG of 100 million pixels, as large as a photograph gets.
constexpr std::size_t max_image_file_size = std::size_t{256} << 20;

std::string unquoted(std::string_view text) {
  std::string plain;
  char quote = '\0';
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '\\' && quote != '\'' && at + 1 < text.size()) {
      plain += text[++at];
    } else if (c == quote || (quote == '\0' && is_one_of(c, "'\""))) {
      quote = c == quote ? '\0' : c;
    } else {
      plain += c;
    }
  }
  return quote == '\0' ? plain : std::string(text);  // a lone one is an apostrophe
}

std::string percent_decoded(std::string_view text) {
  std::string plain;
  for (std::size_t at = 0; at < text.size(); ++at) {
    auto byte = static_cast<unsigned char>(text[at]);
    if (byte == '%' && at + 2 < text.size()) {
      const char* digits = &text[at + 1];
      at += std::from_chars(digits, digits + 2, byte, 16).ptr - digits;
    }
    plain += static_cast<char>(byte);
  }
  return plain;
}

std::string with_home(std::string_view path) {
  const char* home = std::getenv("HOME");
  if (home == nullptr || !path.starts_with("~/")) return std::string(path);
  return home + std::string(path.substr(1));
}

}  // namespace

Image read_image(const std::filesystem::path& file, int budget) {
  const std::string bytes = read_file(file, max_image_file_size);
  try {
    const codec::Bitmap bitmap = codec::decode(bytes);
    return {bitmap.width, bitmap.height, bitmap.rgb, budget};
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", file.string(), error.what()));
  }
}

std::filesystem::path typed_path(std::string_view text) {
  std::error_code unreadable;
  if (std::filesystem::exists(with_home(text), unreadable)) return with_home(text);
  constexpr std::string_view scheme = "file://";
  const std::string path = unquoted(text);
  return path.starts_with(scheme) ? percent_decoded(path.substr(scheme.size())) : with_home(path);
}

}  // namespace carat::cli
