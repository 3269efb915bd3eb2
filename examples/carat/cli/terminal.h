// What the program writes for people to read: notices, sanitised text and progress bars.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <optional>
#include <string>
#include <string_view>

#include "examples/carat/cli/strings.h"

namespace carat::cli {

/// Opens /dev/null in place of any standard stream that is closed, so that no file gets its number.
/// Reading a closed stdin and writing a closed stdout still fail.
void reserve_standard_streams();

bool is_terminal(std::FILE* stream);

/// Whether the stream is a terminal that understands cursor movements.
bool is_smart_terminal(std::FILE* stream);

/// Whether the stream is such a terminal and NO_COLOR is not set.
bool can_dim(std::FILE* stream);

/// Wraps the text in the escape codes for faint text, if the stream can show that.
std::string dimmed(std::string_view text, std::FILE* stream);

/// The bytes of the first UTF-8 character of a text that is not empty, or its first byte if no
/// valid character starts there.
std::string_view first_character(std::string_view text);

/// Escapes, as in `\x1b`, whatever a terminal would obey instead of showing: control characters
/// other than newline and tab, and bytes that are not UTF-8.
std::string printable(std::string_view text);

/// As `printable`, but escapes newlines and tabs too.
std::string printable_line(std::string_view text);

/// Writes and flushes, or throws an error that calls the stream `name`. A failure to write to
/// stderr is ignored, since no result goes there.
void write(std::FILE* stream, std::string_view bytes, std::string_view name = "the output");

/// Writes one line to stderr, prefixed with the program's name.
void notify(std::string_view message);

/// A progress bar with the rate and the time left, drawn on stderr if that is a terminal. It does
/// not appear for quick work, and it is erased at the end.
class ProgressBar {
 public:
  enum class Unit { bytes, tokens };

  ProgressBar(std::string label, Unit unit);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { clear(); }

  void update(std::uint64_t done, std::uint64_t total);
  void clear();

 private:
  using Clock = std::chrono::steady_clock;
  struct Sample {
    Clock::time_point time;
    std::uint64_t done;
  };

  std::string amount(std::uint64_t count) const;
  std::string rate_and_time_left(Sample now, std::uint64_t total) const;

  std::string label_;
  Unit unit_;
  bool enabled_;
  bool visible_ = false;
  Clock::time_point drawn_ = Clock::now();
  std::optional<Sample> first_;  ///< where the rate counts from; resumed work starts above zero
};

}  // namespace carat::cli
