#include "engine/text/utf8.h"

#include <utf8.h>

#include <algorithm>
#include <array>
#include <iterator>

namespace carat {
namespace {

constexpr std::size_t max_character_bytes = 4;
constexpr std::string_view replacement_character = "\uFFFD";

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

/// Whether more bytes could complete these to one character. If any can, then so can either the
/// lowest or the highest continuation bytes.
bool is_incomplete_character(std::string_view bytes) {
  return std::ranges::any_of(std::array{"\x80\x80\x80", "\xBF\xBF\xBF"}, [&](const char* rest) {
    return first_character(std::string(bytes) + rest).size() > bytes.size();
  });
}

}  // namespace

std::string_view first_character(std::string_view bytes) {
  for (std::size_t size = 1; size <= std::min(bytes.size(), max_character_bytes); ++size) {
    if (utf8::is_valid(bytes.begin(), bytes.begin() + size)) return bytes.substr(0, size);
  }
  return {};
}

std::u32string to_code_points(std::string_view text) {
  std::u32string code_points;
  utf8::utf8to32(text.begin(), text.end(), std::back_inserter(code_points));
  return code_points;
}

std::string to_utf8(char32_t code_point) {
  std::string bytes;
  utf8::append(code_point, std::back_inserter(bytes));
  return bytes;
}

std::string_view trim_white_space(std::string_view text) {
  while (const std::size_t size = leading_space(text)) text.remove_prefix(size);
  while (const std::size_t size = trailing_space(text)) text.remove_suffix(size);
  return text;
}

// The Unicode standard recommends one U+FFFD for each longest run of bytes that could have begun a
// character. utf8::replace_invalid takes longer runs, so its result would depend on the cuts.
void Utf8Decoder::push(std::string_view bytes, std::string& text) {
  pending_ += bytes;
  std::string_view rest = pending_;
  while (true) {
    const std::size_t valid = utf8::find_invalid(rest.begin(), rest.end()) - rest.begin();
    text += rest.substr(0, valid);
    rest.remove_prefix(valid);
    std::size_t run = 0;
    while (run < rest.size() && is_incomplete_character(rest.substr(0, run + 1))) ++run;
    if (run == rest.size()) break;
    text += replacement_character;
    rest.remove_prefix(std::max<std::size_t>(run, 1));
  }
  pending_.erase(0, pending_.size() - rest.size());
}

void Utf8Decoder::finish(std::string& text) {
  if (!pending_.empty()) text += replacement_character;
  pending_.clear();
}

}  // namespace carat
