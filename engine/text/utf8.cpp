#include "engine/text/utf8.h"

#include <array>
#include <cstdint>

namespace carat::utf8 {
namespace {

constexpr std::string_view replacement = "\uFFFD";

/// What a first byte demands. The narrow ranges for the second byte rule out overlong forms,
/// surrogates and everything past U+10FFFF.
struct Lead {
  std::size_t size = 0;  ///< 0 if no character begins so
  std::uint8_t second_min = 0x80;
  std::uint8_t second_max = 0xBF;
};

Lead classify(std::uint8_t byte) {
  if (byte < 0x80) return {1};
  if (byte < 0xC2 || byte > 0xF4) return {};
  if (byte < 0xE0) return {2};
  if (byte == 0xE0) return {3, 0xA0, 0xBF};
  if (byte == 0xED) return {3, 0x80, 0x9F};
  if (byte < 0xF0) return {3};
  if (byte == 0xF0) return {4, 0x90, 0xBF};
  if (byte == 0xF4) return {4, 0x80, 0x8F};
  return {4};
}

constexpr std::array<std::string_view, 29> white_space = {
    " ",      "\t",     "\n",     "\v",     "\f",     "\r",     "\x1C",   "\x1D",
    "\x1E",   "\x1F",   "\u0085", "\u00A0", "\u1680", "\u2000", "\u2001", "\u2002",
    "\u2003", "\u2004", "\u2005", "\u2006", "\u2007", "\u2008", "\u2009", "\u200A",
    "\u2028", "\u2029", "\u202F", "\u205F", "\u3000"};

std::size_t leading_space(std::string_view text) {
  for (const std::string_view space : white_space) {
    if (text.starts_with(space)) return space.size();
  }
  return 0;
}

std::size_t trailing_space(std::string_view text) {
  for (const std::string_view space : white_space) {
    if (text.ends_with(space)) return space.size();
  }
  return 0;
}

}  // namespace

Prefix first_character(std::string_view bytes) {
  const Lead lead = classify(bytes.front());
  if (lead.size == 0) return {Kind::invalid, 1};
  for (std::size_t i = 1; i < lead.size; ++i) {
    if (i == bytes.size()) return {Kind::unfinished, i};
    const auto byte = static_cast<std::uint8_t>(bytes[i]);
    const Lead range = i == 1 ? lead : Lead{};
    if (byte < range.second_min || byte > range.second_max) return {Kind::invalid, i};
  }
  return {Kind::valid, lead.size};
}

std::string_view trim(std::string_view text) {
  while (const std::size_t size = leading_space(text)) text.remove_prefix(size);
  while (const std::size_t size = trailing_space(text)) text.remove_suffix(size);
  return text;
}

void Stream::push(std::string_view bytes, std::string& text) {
  pending_ += bytes;
  std::string_view rest = pending_;
  while (!rest.empty()) {
    const Prefix character = first_character(rest);
    if (character.kind == Kind::unfinished) break;
    text += character.kind == Kind::valid ? rest.substr(0, character.size) : replacement;
    rest.remove_prefix(character.size);
  }
  pending_.erase(0, pending_.size() - rest.size());
}

void Stream::finish(std::string& text) {
  if (!pending_.empty()) text += replacement;
  pending_.clear();
}

}  // namespace carat::utf8
