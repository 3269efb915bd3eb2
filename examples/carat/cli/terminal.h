// What the program writes for people to read.
#pragma once

#include <cstddef>
#include <cstdio>
#include <string>
#include <string_view>

namespace carat::cli {

bool is_terminal(std::FILE* stream);

/// Whether the stream takes cursor movements.
bool is_smart_terminal(std::FILE* stream);

/// Faint text if the stream is a terminal and NO_COLOR is not set; else the text as it is.
std::string dimmed(std::string_view text, std::FILE* stream);
bool can_dim(std::FILE* stream);

/// Spells out, as in `\x1b`, whatever a terminal would obey instead of showing: control characters
/// other than newline and tab, and bytes that are not UTF-8.
std::string printable(std::string_view text);

/// As `printable`, with newlines and tabs spelt out too.
std::string printable_line(std::string_view text);

/// Writes and flushes, or throws an error that calls the stream `name`.
void write(std::FILE* stream, std::string_view bytes, std::string_view name = "the output");

/// Writes one line, in the program's name, to stderr.
void notify(std::string_view message);

/// Such as "3.1 GiB".
std::string format_size(std::size_t bytes);

}  // namespace carat::cli
