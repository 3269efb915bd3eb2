// What the fuzz targets share. A carat::Error is a right answer to any input; all else is a
// finding.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

#include "carat/gguf.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size);

namespace carat::fuzz {

inline void require(bool holds, const char* claim) {
  if (holds) return;
  std::fprintf(stderr, "false: %s\n", claim);
  std::abort();
}

/// No file may put a line break or an escape sequence into a message.
inline void check_message(const Error& error) {
  for (const char byte : std::string_view(error.what()))
    require(byte >= ' ' && byte <= '~', "a message is visible ASCII");
}

/// A file that never reaches a disk.
class MemoryFile {
 public:
  explicit MemoryFile(std::string_view bytes = "") : descriptor_(memfd_create("fuzz", 0)) {
    write(bytes);
  }
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;
  ~MemoryFile() { close(descriptor_); }

  /// Overwrites its start, and keeps the rest.
  void write(std::string_view bytes) const {
    require(pwrite(descriptor_, bytes.data(), bytes.size(), 0) == std::ssize(bytes),
            "it is written");
  }

  std::string path() const { return "/proc/self/fd/" + std::to_string(descriptor_); }
  gguf::File open() const { return gguf::File(path()); }

 private:
  int descriptor_;
};

}  // namespace carat::fuzz
