#include "engine/hub/cache.h"

#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <fstream>
#include <thread>
#include <vector>

#include "carat/error.h"
#include "examples/carat/cli/terminal.h"

namespace carat::hub {
namespace {

namespace fs = std::filesystem;

std::string folder_name(std::string repository) {
  return "models--" + repository.replace(repository.find('/'), 1, "--");
}

/// Leaves out links whose blob is gone.
std::vector<std::string> files_in(const fs::path& snapshot) {
  std::vector<std::string> files;
  for (const auto& entry : fs::recursive_directory_iterator(snapshot)) {
    if (entry.is_regular_file()) files.push_back(entry.path().lexically_relative(snapshot));
  }
  return files;
}

}  // namespace

Cache::Cache(const fs::path& root, const std::string& repository)
    : folder_(root / folder_name(repository)), locks_(root / ".locks" / folder_.filename()) {}

std::optional<fs::path> Cache::find(const Select& select) const {
  std::vector<fs::path> snapshots;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(folder_ / "snapshots", absent)) {
    if (entry.is_directory()) snapshots.push_back(entry.path());
  }
  const std::string commit = latest();
  std::ranges::sort(snapshots, std::greater(), [&](const fs::path& snapshot) {
    return std::pair(snapshot.filename() == commit, fs::last_write_time(snapshot));
  });
  for (const fs::path& snapshot : snapshots) {
    const std::vector<std::string> files = select(files_in(snapshot));
    if (!files.empty()) return snapshot / files.front();
  }
  return std::nullopt;
}

fs::path Cache::blob(const std::string& hash) const { return folder_ / "blobs" / hash; }

fs::path Cache::entry(const std::string& commit, const std::string& file) const {
  return folder_ / "snapshots" / commit / file;
}

cli::File Cache::lock(const std::string& hash, const std::stop_token& stop) const {
  fs::create_directories(locks_);
  const fs::path path = locks_ / (hash + ".lock");
  cli::File file = cli::open_file(path, "a");
  for (int tries = 0; flock(fileno(file.get()), LOCK_EX | LOCK_NB) != 0; ++tries) {
    if (errno != EWOULDBLOCK)
      throw Error(fmt::format("cannot lock {}: {}", path.string(), std::strerror(errno)));
    if (tries == 0) cli::notify("waiting for another program that is downloading the same file");
    if (stop.stop_requested()) throw Error("the wait was stopped");
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  return file;
}

void Cache::link(const std::string& commit, const std::string& file,
                 const std::string& hash) const {
  const fs::path path = entry(commit, file);
  if (fs::exists(path)) return;
  fs::create_directories(path.parent_path());
  fs::remove(path);  // a dangling link
  std::error_code no_links;
  fs::create_symlink(blob(hash).lexically_relative(path.parent_path()), path, no_links);
  if (no_links) fs::rename(blob(hash), path);  // as huggingface_hub does on exFAT and the like
}

void Cache::set_latest(const std::string& commit) const {
  if (latest() == commit) return;
  fs::create_directories(folder_ / "refs");
  const fs::path draft = folder_ / "refs" / fmt::format("main.{}.tmp", getpid());
  cli::write(cli::open_file(draft, "w").get(), commit);
  fs::rename(draft, folder_ / "refs/main");
}

std::string Cache::latest() const {
  std::string commit;
  std::ifstream(folder_ / "refs/main") >> commit;
  return commit;
}

}  // namespace carat::hub
