#include "examples/carat/cli/terminal.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>
#include <utf8.h>

#include <cerrno>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "carat/error.h"

namespace carat::cli {
namespace {

/// Whether the bytes are one valid character that is not a C0 or C1 control code.
bool is_visible(std::string_view character) {
  if (!utf8::is_valid(character.begin(), character.end())) return false;
  const auto code = utf8::peek_next(character.begin(), character.end());
  return code >= 0x20 && (code < 0x7f || code >= 0xa0);
}

std::string escape_controls(std::string_view text, bool keep_layout) {
  std::string shown;
  while (!text.empty()) {
    const std::string_view bytes = first_character(text);
    const bool is_layout = bytes == "\n" || bytes == "\t";
    if (is_visible(bytes) || (is_layout && keep_layout)) {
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

constexpr std::chrono::milliseconds redraw_interval(250);
constexpr int bar_width = 16;  // leaves the longest line within 80 columns

std::string format_duration(double seconds) {
  const long whole = std::lround(std::ceil(seconds));
  if (whole < 60) return fmt::format("{}s", whole);
  if (whole < 3600) return fmt::format("{}m {:02}s", whole / 60, whole % 60);
  return fmt::format("{}h {:02}m", whole / 3600, whole / 60 % 60);
}

/// Line wrap is off meanwhile, or a narrow terminal would scroll at every redraw.
void replace_line(const std::string& text) {
  std::fprintf(stderr, "\r\x1b[K\x1b[?7l%s\x1b[?7h", text.c_str());
}

}  // namespace

void reserve_standard_streams() {
  for (const int number : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    // `open` takes the lowest free number.
    if (fcntl(number, F_GETFD) < 0) open("/dev/null", number == STDIN_FILENO ? O_WRONLY : O_RDONLY);
  }
}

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

std::string_view first_character(std::string_view text) {
  for (std::size_t size = 1; size <= 4; ++size) {
    const std::string_view start = text.substr(0, size);
    if (utf8::is_valid(start.begin(), start.end())) return start;
  }
  return text.substr(0, 1);
}

std::string printable(std::string_view text) { return escape_controls(text, true); }

std::string printable_line(std::string_view text) { return escape_controls(text, false); }

void write(std::FILE* stream, std::string_view bytes, std::string_view name) {
  if (bytes.empty()) return;
  const bool is_written = std::fwrite(bytes.data(), 1, bytes.size(), stream) == bytes.size() &&
                          std::fflush(stream) == 0;
  if (!is_written && stream != stderr)
    throw Error(fmt::format("cannot write {}: {}", name, std::strerror(errno)));
}

void notify(std::string_view message) {
  std::fputs(fmt::format("carat: {}\n", printable_line(message)).c_str(), stderr);
}

ProgressBar::ProgressBar(std::string label, Unit unit)
    : label_(std::move(label)), unit_(unit), enabled_(is_smart_terminal(stderr)) {}

void ProgressBar::update(std::uint64_t done, std::uint64_t total) {
  const Sample now{Clock::now(), done};
  if (!first_ || done < first_->done) first_ = now;
  if (!enabled_ || done >= total || now.time - drawn_ < redraw_interval) return;

  const std::string filled(bar_width * done / total, '#');
  replace_line(fmt::format("{} [{:.<{}}] {}% of {}{}", label_, filled, bar_width,
                           100 * done / total, amount(total), rate_and_time_left(now, total)));
  drawn_ = now.time;
  visible_ = true;
}

void ProgressBar::clear() {
  if (std::exchange(visible_, false)) replace_line("");
}

std::string ProgressBar::amount(std::uint64_t count) const {
  return unit_ == Unit::bytes ? format_size(count) : fmt::format("{} tokens", count);
}

std::string ProgressBar::rate_and_time_left(Sample now, std::uint64_t total) const {
  const Sample first = first_.value_or(now);
  if (now.done == first.done) return "";
  const std::chrono::duration<double> elapsed = now.time - first.time;
  const double rate = static_cast<double>(now.done - first.done) / elapsed.count();
  return fmt::format(", {}/s, {} left", amount(std::llround(rate)),
                     format_duration(static_cast<double>(total - now.done) / rate));
}

}  // namespace carat::cli
