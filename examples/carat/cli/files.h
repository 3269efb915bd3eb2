#pragma once

#include <cstddef>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace carat::cli {

/// Some fifty times the text that the longest context holds.
constexpr std::size_t max_input_size = std::size_t{64} << 20;

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

/// `fopen` that throws.
File open_file(const std::filesystem::path& path, const char* mode);

/// Reads to the end, refusing more than `limit` bytes. Errors call the stream `name`.
std::string read_all(std::FILE* stream, std::string_view name, std::size_t limit = max_input_size);

std::string read_file(const std::filesystem::path& path, std::size_t limit = max_input_size);

std::filesystem::path program_path();

}  // namespace carat::cli
