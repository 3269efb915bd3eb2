// All of the engine's calls to the operating system: the files that sessions are saved in.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <utility>

#include "carat/error.h"

namespace carat {

/// A file's contents are wrong or cannot be read back, so another try would not help.
class DamagedFile : public Error {
 public:
  using Error::Error;
};

/// Owns a file descriptor, which may be invalid.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_;
};

/// A regular file that is open for reading. It is not mapped, so that another program that cuts it
/// short causes an error and no crash.
class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  std::uint64_t size() const { return size_; }

  /// Throws DamagedFile unless it can fill `bytes`.
  void read(std::uint64_t offset, std::span<std::byte> bytes) const;

 private:
  std::filesystem::path path_;
  Descriptor descriptor_;
  std::uint64_t size_ = 0;
};

/// A file that only its owner can read, and that gets its name only once it is whole and on disk.
///
/// Until then it has a fixed temporary name, and is locked. So writers to one name take turns, in
/// any number of processes, and each removes what a killed one has left.
class AtomicFile {
 public:
  /// The temporary name is made from `target`, and messages name it. Throws Error if the file
  /// cannot be created, or if another writer has not finished within a minute.
  explicit AtomicFile(std::filesystem::path target);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  /// Removes the file unless it has been committed.
  ~AtomicFile();

  void write(std::span<const std::byte> bytes);

  /// Replaces the target, or another file of the same folder.
  void commit() { commit_as(target_); }
  void commit_as(const std::filesystem::path& path);

 private:
  bool try_to_create();
  bool has_temporary_name() const;

  std::filesystem::path target_;
  std::filesystem::path temporary_;
  Descriptor descriptor_;
};

/// Creates a folder that only its owner can enter, with any parents, unless it exists.
void create_private_folder(const std::filesystem::path& path);

}  // namespace carat
