// The two things that the library needs from the operating system.
#pragma once

#include <filesystem>
#include <string_view>

namespace carat::gguf {

/// A whole regular file, mapped read-only.
class Mapping {
 public:
  explicit Mapping(const std::filesystem::path& path);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  std::string_view bytes() const { return bytes_; }

 private:
  std::string_view bytes_;
};

/// A file that is written under a temporary name beside `path`, and removed unless committed.
class PendingFile {
 public:
  explicit PendingFile(std::filesystem::path path);
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile();

  /// A failure discards the file, so that nothing with a hole in it can be committed.
  void write(std::string_view bytes);

  /// Flushes the file to disk and renames it to `path`.
  void commit();

 private:
  void discard();
  [[noreturn]] void fail();

  std::filesystem::path path_;
  std::filesystem::path temporary_;
  int descriptor_ = -1;
};

}  // namespace carat::gguf
