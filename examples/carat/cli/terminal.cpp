#include "examples/carat/cli/terminal.h"

#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "carat/error.h"
#include "examples/carat/cli/unicode.h"

namespace carat::cli {
namespace {

bool is_control(char32_t code) { return code < 0x20 || (code >= 0x7f && code < 0xa0); }

std::string spell_out(std::string_view text, bool keep_layout) {
  std::string shown;
  while (!text.empty()) {
    const auto character = first_character(text);
    const std::string_view bytes = text.substr(0, character ? character->size : 1);
    const bool is_layout = bytes == "\n" || bytes == "\t";
    if ((character && !is_control(character->code)) || (is_layout && keep_layout)) {
      shown += bytes;
    } else if (is_layout) {
      shown += bytes == "\n" ? "\\n" : "\\t";
    } else {
      for (const unsigned char byte : bytes) shown += fmt::format("\\x{:02x}", byte);
    }
    text.remove_prefix(bytes.size());
  }
  return shown;
}

}  // namespace

bool is_terminal(std::FILE* stream) { return isatty(fileno(stream)) != 0; }

bool is_smart_terminal(std::FILE* stream) {
  const char* kind = std::getenv("TERM");
  return is_terminal(stream) && kind != nullptr && std::string_view(kind) != "dumb";
}

bool can_dim(std::FILE* stream) {
  const char* no_color = std::getenv("NO_COLOR");
  return is_smart_terminal(stream) && (no_color == nullptr || *no_color == '\0');
}

std::string dimmed(std::string_view text, std::FILE* stream) {
  return can_dim(stream) ? fmt::format("\x1b[2m{}\x1b[0m", text) : std::string(text);
}

std::string printable(std::string_view text) { return spell_out(text, true); }

std::string printable_line(std::string_view text) { return spell_out(text, false); }

void write(std::FILE* stream, std::string_view bytes, std::string_view name) {
  if (bytes.empty()) return;
  if (std::fwrite(bytes.data(), 1, bytes.size(), stream) != bytes.size() ||
      std::fflush(stream) != 0) {
    throw Error(fmt::format("cannot write {}: {}", name, std::strerror(errno)));
  }
}

void notify(std::string_view message) {
  std::fputs(fmt::format("carat: {}\n", printable_line(message)).c_str(), stderr);
}

std::string format_size(std::size_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::array units = {"KiB", "MiB", "GiB", "TiB"};
  double amount = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < units.size(); ++unit) amount /= 1024;
  return fmt::format("{:.1f} {}", amount, units[unit]);
}

}  // namespace carat::cli
