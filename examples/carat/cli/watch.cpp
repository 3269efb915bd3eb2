#include "examples/carat/cli/watch.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <mutex>
#include <stop_token>
#include <string>

#include "examples/carat/cli/terminal.h"

namespace carat::cli {
namespace {

struct FileTimes {
  std::int64_t accessed;  ///< in nanoseconds
  std::int64_t modified;
};

FileTimes times_of(const struct stat& status) {
  const auto count = [](timespec time) { return time.tv_sec * 1'000'000'000LL + time.tv_nsec; };
#ifdef __APPLE__
  return {count(status.st_atimespec), count(status.st_mtimespec)};
#else
  return {count(status.st_atim), count(status.st_mtim)};
#endif
}

/// A signal handler reads these, so they are never freed and their messages are made beforehand.
struct WatchedFile {
  int descriptor;
  struct stat opened;
  std::atomic<std::int64_t> modified;
  std::string message;
  WatchedFile* next;
  std::atomic<bool> is_changed = false;

  bool has_changed() {
    struct stat status = {};
    if (fstat(descriptor, &status) != 0) return false;
    const FileTimes times = times_of(status);
    // A write sets only the time of modification, whereas `touch` sets both times to one value.
    if (times.accessed == times.modified) modified = times.modified;
    if (status.st_size != opened.st_size || times.modified != modified) is_changed = true;
    return is_changed;
  }
};

std::atomic<WatchedFile*> watched_files = nullptr;

void on_bus_error(int signal) {
  exit_if_model_changed();
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

}  // namespace

void watch_model_file(const std::filesystem::path& path) {
  static std::mutex adding;
  const std::scoped_lock lock(adding);
  struct stat status = {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return;
  for (const WatchedFile* file = watched_files; file != nullptr; file = file->next) {
    if (file->opened.st_dev == status.st_dev && file->opened.st_ino == status.st_ino) return;
  }
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0 || fstat(descriptor, &status) != 0) return;
  const std::string message = fmt::format("{} was truncated or overwritten while it was in use",
                                          printable_line(path.string()));
  watched_files =
      new WatchedFile{descriptor, status, times_of(status).modified, message, watched_files};
  std::signal(SIGBUS, on_bus_error);
}

std::optional<std::string_view> find_model_change() {
  for (WatchedFile* file = watched_files; file != nullptr; file = file->next) {
    if (file->has_changed()) return file->message;
  }
  return std::nullopt;
}

/// This calls only functions that are safe in a signal handler.
void exit_if_model_changed() {
  const std::optional<std::string_view> message = find_model_change();
  if (!message) return;
  static std::atomic_flag is_exiting;
  if (is_exiting.test_and_set()) {
    while (true) ::pause();  // several threads may fault at once, and one of them reports it
  }
  for (const std::string_view part : std::array<std::string_view, 3>{"carat: ", *message, "\n"}) {
    if (::write(STDERR_FILENO, part.data(), part.size()) < 0) break;
  }
  _exit(1);
}

std::jthread start_model_watchdog() {
  return std::jthread([](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      exit_if_model_changed();
    }
  });
}

}  // namespace carat::cli
