#include "gguf/system.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <system_error>
#include <utility>

#include "carat/error.h"

namespace carat::gguf {
namespace {

Error os_error(const std::filesystem::path& path, std::string_view action, int code) {
  return Error{fmt::format("{}: cannot {}: {}", path.string(), action,
                           std::generic_category().message(code))};
}

void refuse_special_file(const std::filesystem::path& path, const struct stat& status) {
  if (S_ISREG(status.st_mode)) return;
  throw Error(fmt::format("{}: expected a GGUF file, found {}", path.string(),
                          S_ISDIR(status.st_mode) ? "a directory" : "a pipe, socket or device"));
}

struct ScopedDescriptor {
  int number;
  ~ScopedDescriptor() {
    if (number >= 0) close(number);
  }
};

}  // namespace

Mapping::Mapping(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a pipe waits for a writer.
  const ScopedDescriptor file{open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
  struct stat status {};
  if (file.number < 0 || fstat(file.number, &status) != 0) throw os_error(path, "open", errno);
  refuse_special_file(path, status);
  if (status.st_size == 0) return;
  const auto size = static_cast<std::size_t>(status.st_size);
  const void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number, 0);
  if (address == MAP_FAILED)
    throw os_error(path, "map", errno);  // NOLINT(performance-no-int-to-ptr)
  bytes_ = {static_cast<const char*>(address), size};
}

Mapping::~Mapping() {
  if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

PendingFile::PendingFile(std::filesystem::path path) : path_(std::move(path)), temporary_(path_) {
  // The rename would replace a device node, and fail on a directory only after all the work.
  if (struct stat status{}; stat(path_.c_str(), &status) == 0) refuse_special_file(path_, status);
  temporary_ += fmt::format(".{:08x}.partial", std::random_device{}());
  descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor_ < 0) throw os_error(path_, "create", errno);
}

PendingFile::~PendingFile() { discard(); }

void PendingFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(written);
    } else if (errno != EINTR) {
      fail();
    }
  }
}

void PendingFile::commit() {
  if (fsync(descriptor_) != 0 || rename(temporary_.c_str(), path_.c_str()) != 0) fail();
  close(std::exchange(descriptor_, -1));
}

void PendingFile::discard() {
  if (descriptor_ < 0) return;
  close(std::exchange(descriptor_, -1));
  unlink(temporary_.c_str());
}

void PendingFile::fail() {
  const int code = errno;
  discard();
  throw os_error(path_, "write", code);
}

}  // namespace carat::gguf
