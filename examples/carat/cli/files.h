// Reading the files that users name on the command line: raw bytes, text, images and audio.
#pragma once

#include <cstddef>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "carat/media.h"

namespace carat::cli {

/// About fifty times the text that the longest context holds.
constexpr std::size_t max_input_size = std::size_t{64} << 20;

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

/// Calls `fopen`, and throws if that fails.
File open_file(const std::filesystem::path& path, const char* mode);

/// Reads to the end, and refuses more than `limit` bytes. Errors call the stream `name`.
std::string read_all(std::FILE* stream, std::string_view name, std::size_t limit = max_input_size);
std::string read_file(const std::filesystem::path& path, std::size_t limit = max_input_size);

/// Throws an error that calls the text `name` unless it is UTF-8 without a NUL.
void require_utf8(std::string_view bytes, std::string_view name);

/// Converts a text file as any system saves it (UTF-8, or UTF-16 with a byte order mark; LF or
/// CRLF) to plain UTF-8 with LF. Anything else is an error that calls the file `name`.
std::string decode_text(std::string_view bytes, std::string_view name);

/// Reads and decodes a text file. The path "-" means standard input.
std::string read_text(const std::filesystem::path& path);

/// Converts CRLF, and CR alone, to LF.
std::string unify_newlines(std::string_view text);

using media::read_audio;
using media::read_image;

}  // namespace carat::cli
