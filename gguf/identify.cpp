#include "gguf/identify.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "gguf/printable.h"

namespace carat::gguf {
namespace {

struct Signature {
  std::string_view start;
  std::string_view description;
};

constexpr std::string_view old_ggml = "a GGML file, the format that GGUF replaced";
constexpr std::string_view web_page = "an HTML page; download the file, not the page about it";

// Lower case, as they are compared without regard to it.
constexpr std::array<Signature, 10> signatures = {{
    {"version https://git-lfs", "a Git LFS pointer; fetch the real file with 'git lfs pull'"},
    {"<!doctype html", web_page},
    {"<html", web_page},
    {"<?xml", "an XML document, perhaps a server's error message"},
    {"{", "a JSON document"},
    {"pk\x03\x04", "a ZIP archive, perhaps a PyTorch checkpoint"},
    {"\x1f\x8b", "a gzip archive; unpack it first"},
    {"lmgg", old_ggml},
    {"fmgg", old_ggml},
    {"tjgg", old_ggml},
}};

/// A 64-bit length, far below 4 GiB, then a JSON object.
bool is_safetensors(std::string_view bytes) {
  return bytes.size() > 8 && bytes.substr(4, 5) == std::string_view("\0\0\0\0{", 5);
}

/// The first bytes in lower case, without the byte-order mark and blanks that text may begin with.
std::string normalised_start(std::string_view bytes) {
  std::string start(bytes.substr(0, 256));
  start.erase(0, start.find_first_not_of("\xEF\xBB\xBF \t\r\n"));
  for (char& letter : start) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return start;
}

}  // namespace

std::string identify(std::string_view bytes) {
  if (bytes.empty()) return "an empty file";
  if (is_safetensors(bytes)) return "a safetensors file; convert it to GGUF first";
  if (std::ranges::count(bytes.substr(0, 64), '\0') == 64) {
    return "zeros, as in a download that has not finished";
  }
  const std::string start = normalised_start(bytes);
  for (const Signature& signature : signatures) {
    if (start.starts_with(signature.start)) return std::string(signature.description);
  }
  return fmt::format("one that begins with '{}'", printable(bytes.substr(0, 16)));
}

}  // namespace carat::gguf
