#include "examples/carat/cli/files.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "carat/error.h"
#include "examples/carat/cli/terminal.h"

namespace carat::cli {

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

/// Linux tells it in /proc, and other systems through their loader.
std::filesystem::path program_path() {
  std::error_code absent;
  std::filesystem::path path = std::filesystem::read_symlink("/proc/self/exe", absent);
  if (Dl_info info = {}; absent && dladdr(&max_input_size, &info) != 0)
    return std::filesystem::canonical(info.dli_fname);
  return path;
}

}  // namespace carat::cli
