// All that the hub asks of the operating system: settings, file locks and its own place on disk.
#pragma once

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <stop_token>
#include <string>
#include <vector>

#include "engine/hub/hub.h"

namespace carat::hub {

/// huggingface_hub's settings, read from the same variables in the same way.
struct Settings {
  std::string endpoint;
  std::filesystem::path cache;
  std::string token;         ///< may be empty
  std::string certificates;  ///< a CA bundle to trust in place of the system's; may be empty
  bool offline = false;
  std::chrono::seconds metadata_timeout;
  std::chrono::seconds stall_timeout;

  static Settings from_environment();
};

/// Returns OLLAMA_MODELS if it is set, and otherwise the user's store and the Linux service's.
std::vector<std::filesystem::path> ollama_stores();

/// The sole right to write a blob. It is an flock on the lock file or, where the file system has no
/// flock, the existence of that file.
class BlobLock {
 public:
  /// Waits until no other program holds the lock.
  BlobLock(std::filesystem::path path, const Callbacks& callbacks);
  BlobLock(const BlobLock&) = delete;
  BlobLock& operator=(const BlobLock&) = delete;
  ~BlobLock();

 private:
  bool try_lock();

  std::filesystem::path path_;
  int descriptor_ = -1;
  bool lacks_flock_ = false;
};

int process_id();

/// Makes a new folder that only this user can read. Throws std::system_error.
std::filesystem::path make_temporary_folder();

/// Waits until what was flushed to the stream is on the disk.
void sync_to_disk(std::FILE* stream);

std::uint64_t size_or_zero(const std::filesystem::path& path);

/// Sleeps, or throws if a stop is requested meanwhile.
void pause(std::chrono::milliseconds duration, const std::stop_token& stop);

}  // namespace carat::hub
