#include "examples/carat/chat/text_file.h"

#include <fmt/format.h>

#include "carat/error.h"
#include "examples/carat/cli/unicode.h"

namespace carat::cli {
namespace {

[[noreturn]] void refuse(std::string_view name, std::string_view encoding, std::size_t offset) {
  throw Error(
      fmt::format("{} is not {} text, at byte {}; save it as UTF-8", name, encoding, offset));
}

std::string from_utf16(std::string_view bytes, std::string_view name) {
  const std::size_t high_byte = bytes.starts_with("\xfe\xff") ? 0 : 1;
  const auto unit = [&](std::size_t at) -> char32_t {
    if (at + 2 > bytes.size()) refuse(name, "UTF-16", at);
    return static_cast<unsigned char>(bytes[at + high_byte]) << 8 |
           static_cast<unsigned char>(bytes[at + 1 - high_byte]);
  };
  const auto leads_pair = [](char32_t code) { return (code & 0xfc00) == 0xd800; };
  const auto ends_pair = [](char32_t code) { return (code & 0xfc00) == 0xdc00; };

  std::string text;
  for (std::size_t at = 2; at < bytes.size(); at += 2) {
    char32_t code = unit(at);
    if (leads_pair(code) && ends_pair(unit(at + 2))) {
      at += 2;
      code = 0x10000 + ((code & 0x3ff) << 10 | (unit(at) & 0x3ff));
    } else if (code == 0 || leads_pair(code) || ends_pair(code)) {
      refuse(name, "UTF-16", at);
    }
    append_utf8(text, code);
  }
  return text;
}

std::string_view from_utf8(std::string_view bytes, std::string_view name) {
  for (std::size_t at = 0; at < bytes.size();) {
    const auto character = first_character(bytes.substr(at));
    if (!character || character->code == 0) refuse(name, "UTF-8", at);
    at += character->size;
  }
  constexpr std::string_view mark = "\xef\xbb\xbf";
  return bytes.substr(bytes.starts_with(mark) ? mark.size() : 0);
}

}  // namespace

std::string decode_text(std::string_view bytes, std::string_view name) {
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) {
    return unify_newlines(from_utf16(bytes, name));
  }
  return unify_newlines(from_utf8(bytes, name));
}

std::string unify_newlines(std::string_view text) {
  std::string unified;
  char previous = '\0';
  for (const char byte : text) {
    if (byte != '\n' || previous != '\r') unified += byte == '\r' ? '\n' : byte;
    previous = byte;
  }
  return unified;
}

}  // namespace carat::cli
