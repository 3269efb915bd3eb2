#include "engine/kv/system.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <string_view>
#include <system_error>
#include <thread>

namespace carat {
namespace {

constexpr std::size_t max_transfer = std::size_t{1} << 30;  // macOS refuses 2 GiB in one call

template <typename Failure = Error>
[[noreturn]] void fail_to(std::string_view action, const std::filesystem::path& path,
                          int code = errno) {
  throw Failure(fmt::format("{}: cannot {}: {}", path.string(), action,
                            std::generic_category().message(code)));
}

void check_regular(const std::filesystem::path& path, const struct stat& status) {
  if (S_ISREG(status.st_mode)) return;
  throw Error(fmt::format("{}: expected a session file, found {}", path.string(),
                          S_ISDIR(status.st_mode) ? "a directory" : "a pipe, socket or device"));
}

bool is_named(const Descriptor& file, const std::filesystem::path& path) {
  struct stat own {};
  struct stat named {};
  return fstat(file.get(), &own) == 0 && lstat(path.c_str(), &named) == 0 &&
         own.st_dev == named.st_dev && own.st_ino == named.st_ino;
}

/// Returns false if another has the file's lock, or if `path` no longer names the file.
bool lock_under_name(const Descriptor& file, const std::filesystem::path& path) {
  if (flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return false;
  return is_named(file, path);
}

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

// Without O_NONBLOCK, opening a pipe waits for a writer.
InputFile::InputFile(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status {};
  if (!descriptor_ || fstat(descriptor_.get(), &status) != 0) fail_to("open", path_);
  check_regular(path_, status);
  size_ = status.st_size;
}

void InputFile::read(std::uint64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = pread(descriptor_.get(), bytes.data(),
                                std::min(bytes.size(), max_transfer), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to<DamagedFile>("read", path_);
    if (count == 0) throw DamagedFile(fmt::format("{}: the file is cut short", path_.string()));
    bytes = bytes.subspan(count);
    offset += count;
  }
}

AtomicFile::AtomicFile(std::filesystem::path target) : target_(std::move(target)) {
  if (!target_.has_filename()) fail_to("create", target_, target_.empty() ? ENOENT : EISDIR);
  // The rename would replace a link or a device node, and fail on a directory after all the work.
  if (struct stat status{}; stat(target_.c_str(), &status) == 0) {
    check_regular(target_, status);
  } else if (errno == ELOOP) {
    fail_to("create", target_);
  }
  for (std::error_code error; is_symlink(target_, error);) {
    const std::filesystem::path destination = read_symlink(target_, error);
    if (error) fail_to("follow a link", target_, error.value());
    target_ = target_.parent_path() / destination;
  }
  constexpr std::size_t max_stem = 200;  // file systems allow names of 255 bytes
  temporary_ = target_.parent_path() /
               fmt::format(".{}.carat-partial", target_.filename().string().substr(0, max_stem));

  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (!try_to_create()) {
    if (std::chrono::steady_clock::now() > deadline)
      throw Error(fmt::format("{}: another program is writing it", target_.string()));
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

/// Only whoever has a temporary file's lock may remove or rename it.
bool AtomicFile::try_to_create() {
  Descriptor file(open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (file) {
    if (lock_under_name(file, temporary_)) descriptor_ = std::move(file);
    return static_cast<bool>(descriptor_);
  }
  if (errno != EEXIST) fail_to("create", target_);
  const Descriptor old(open(temporary_.c_str(), O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  if (!old && errno != ENOENT) fail_to("open", temporary_);
  if (old && lock_under_name(old, temporary_) && unlink(temporary_.c_str()) != 0)
    fail_to("remove", temporary_);
  return false;
}

/// The name passes to another writer's unfinished file if somebody removes this one, or if the file
/// system has no locks.
bool AtomicFile::has_temporary_name() const {
  return descriptor_ && is_named(descriptor_, temporary_);
}

AtomicFile::~AtomicFile() {
  if (has_temporary_name()) unlink(temporary_.c_str());
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count =
        ::write(descriptor_.get(), bytes.data(), std::min(bytes.size(), max_transfer));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to("write", target_);
    bytes = bytes.subspan(count);
  }
}

void AtomicFile::commit_as(const std::filesystem::path& path) {
  if (fsync(descriptor_.get()) != 0) fail_to("write", target_);
  if (!has_temporary_name())
    throw Error(fmt::format("{}: cannot write: its temporary file was removed", target_.string()));
  if (rename(temporary_.c_str(), path.c_str()) != 0) fail_to("write", target_);
  descriptor_ = Descriptor();
  // If this fails, a power cut may bring the old file back, which is whole too.
  const Descriptor folder(open((path.parent_path() / ".").c_str(), O_RDONLY | O_CLOEXEC));
  if (folder) fsync(folder.get());
}

void create_private_folder(const std::filesystem::path& path) {
  std::error_code error;
  if (create_directories(path, error)) permissions(path, std::filesystem::perms::owner_all, error);
  if (error) fail_to("create the folder", path, error.value());
}

}  // namespace carat
