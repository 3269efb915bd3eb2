#include "examples/carat/cli/files.h"

#include <fmt/format.h>
#include <utf8.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <iterator>

#include "carat/error.h"
#include "examples/carat/cli/terminal.h"

namespace carat::cli {
namespace {

[[noreturn]] void refuse_text(std::string_view name, std::string_view encoding,
                              std::size_t offset) {
  throw Error(
      fmt::format("{} is not {} text, at byte {}; save it as UTF-8", name, encoding, offset));
}

/// `bytes` begins with a byte order mark. A NUL means binary data or UTF-32, so it is refused.
std::string from_utf16(std::string_view bytes, std::string_view name) {
  const std::size_t high = bytes.starts_with("\xfe\xff") ? 0 : 1;
  const auto byte = [&](std::size_t at) { return static_cast<unsigned char>(bytes[at]); };
  std::u16string units;
  for (std::size_t at = 2; at + 1 < bytes.size(); at += 2)
    units += static_cast<char16_t>(byte(at + high) << 8 | byte(at + 1 - high));

  std::string text;
  std::size_t valid = std::min(units.find(u'\0'), units.size());
  try {
    utf8::utf16to8(units.data(), units.data() + valid, std::back_inserter(text));
  } catch (const utf8::exception&) {
    valid = utf8::utf8to16(text).size();
  }
  if (const std::size_t end = 2 + 2 * valid; end < bytes.size()) refuse_text(name, "UTF-16", end);
  return text;
}

}  // namespace

File open_file(const std::filesystem::path& path, const char* mode) {
  File file(std::fopen(path.c_str(), mode));
  if (!file) throw Error(fmt::format("cannot open {}: {}", path.string(), std::strerror(errno)));
  return file;
}

std::string read_all(std::FILE* stream, std::string_view name, std::size_t limit) {
  std::string bytes;
  std::array<char, 1 << 16> chunk{};
  while (std::feof(stream) == 0) {
    bytes.append(chunk.data(), std::fread(chunk.data(), 1, chunk.size(), stream));
    if (std::ferror(stream) != 0) {
      throw Error(fmt::format("cannot read {}: {}", name, std::strerror(errno)));
    }
    if (bytes.size() > limit) {
      throw Error(fmt::format("{} is over the limit of {}", name, format_size(limit)));
    }
  }
  return bytes;
}

std::string read_file(const std::filesystem::path& path, std::size_t limit) {
  return read_all(open_file(path, "rb").get(), path.string(), limit);
}

void require_utf8(std::string_view bytes, std::string_view name) {
  const std::size_t fault = std::min(utf8::find_invalid(bytes), bytes.find('\0'));
  if (fault != std::string_view::npos) refuse_text(name, "UTF-8", fault);
}

std::string decode_text(std::string_view bytes, std::string_view name) {
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) {
    return unify_newlines(from_utf16(bytes, name));
  }
  require_utf8(bytes, name);
  return unify_newlines(bytes.substr(utf8::starts_with_bom(bytes) ? sizeof utf8::bom : 0));
}

std::string read_text(const std::filesystem::path& path) {
  if (path != "-") return decode_text(read_file(path), path.string());
  return decode_text(read_all(stdin, "standard input"), "standard input");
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
