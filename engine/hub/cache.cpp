#include "engine/hub/cache.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <set>
#include <utility>

#include "engine/hub/text.h"

namespace carat::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view folder_prefix = "models--";

std::string folder_name(std::string repository) {
  return std::string(folder_prefix) + repository.replace(repository.find('/'), 1, "--");
}

std::string first_word_of(const fs::path& path) {
  std::string word;
  std::ifstream(path) >> word;
  return word;
}

/// Returns all that lies under a folder, each folder before its contents. It follows no link.
std::vector<fs::path> paths_under(const fs::path& folder) {
  std::error_code absent;
  return {fs::recursive_directory_iterator(folder, absent), {}};
}

std::vector<fs::path> paths_in(const fs::path& folder) {
  std::error_code absent;
  return {fs::directory_iterator(folder, absent), {}};
}

/// Deletes the empty folders of a tree, its top included. It follows no link below the top.
void prune(const fs::path& top) {
  std::error_code not_empty;
  for (const fs::path& path : paths_in(top)) {
    if (fs::is_directory(fs::symlink_status(path))) prune(path);
  }
  if (fs::is_directory(fs::symlink_status(top))) fs::remove(top, not_empty);
}

}  // namespace

Cache::Cache(const fs::path& root, const std::string& repository)
    : folder_(root / folder_name(repository)), locks_(root / ".locks" / folder_.filename()) {}

std::vector<std::string> Cache::repositories(const fs::path& root) {
  std::vector<std::string> names;
  for (const fs::path& folder : paths_in(root)) {
    std::string name = folder.filename();
    const std::size_t separator = name.find("--", folder_prefix.size());
    if (!name.starts_with(folder_prefix) || separator == std::string::npos) continue;
    name = name.replace(separator, 2, "/").substr(folder_prefix.size());
    if (parse_reference(name)) names.push_back(name);
  }
  std::ranges::sort(names);
  return names;
}

std::vector<Snapshot> Cache::snapshots() const {
  std::vector<Snapshot> found;
  std::error_code unreadable;
  for (const fs::path& folder : paths_in(folder_ / "snapshots")) {
    if (!fs::is_directory(folder, unreadable)) continue;
    FileNames& files = found.emplace_back(Snapshot{folder, {}}).files;
    for (const fs::path& path : paths_under(folder)) {
      if (fs::is_regular_file(path, unreadable)) files.push_back(path.lexically_relative(folder));
    }
  }
  const std::string commit = latest();
  std::ranges::sort(found, std::greater(), [&](const Snapshot& snapshot) {
    return std::pair(snapshot.folder.filename() == commit, fs::last_write_time(snapshot.folder));
  });
  return found;
}

fs::path Cache::blob(const std::string& hash) const { return folder_ / "blobs" / hash; }

fs::path Cache::entry(const std::string& commit, const std::string& file) const {
  return folder_ / "snapshots" / commit / file;
}

BlobLock Cache::lock(const std::string& hash, const Callbacks& callbacks) const {
  return {locks_ / (hash + ".lock"), callbacks};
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
  const fs::path temporary = folder_ / "refs" / fmt::format("main.{}.tmp", process_id());
  if (!(std::ofstream(temporary) << commit << std::flush))
    throw Error(fmt::format("cannot write {}: {}", temporary.string(), std::strerror(errno)));
  fs::rename(temporary, folder_ / "refs/main");
}

std::string Cache::latest() const { return first_word_of(folder_ / "refs/main"); }

std::uint64_t Cache::remove(const FileNames& files, const Callbacks& callbacks) const {
  std::uint64_t freed = 0;
  std::set<std::string> hashes;
  for (const fs::path& snapshot : paths_in(folder_ / "snapshots")) {
    for (const std::string& file : files) {
      const fs::path path = snapshot / file;
      std::error_code absent;
      const std::string hash = fs::read_symlink(path, absent).filename();
      if (owns(path) && !hash.empty() && fs::equivalent(path, blob(hash), absent))
        hashes.insert(hash);
      freed += remove_file(path);
    }
  }
  for (const std::string& hash : hashes) {
    const BlobLock held = lock(hash, callbacks);
    const auto uses_blob = [&](const Snapshot& snapshot) {
      return std::ranges::any_of(snapshot.files, [&](const std::string& file) {
        std::error_code absent;
        return fs::equivalent(snapshot.folder / file, blob(hash), absent);
      });
    };
    if (std::ranges::any_of(snapshots(), uses_blob)) continue;
    if (fs::is_symlink(blob(hash))) {
      notify(callbacks,
             "its data is in the store that repositories share; `hf cache prune` frees it there");
    }
    freed += remove_file(blob(hash));
  }
  remove_empty_folders();
  return freed;
}

std::uint64_t Cache::remove_partial_files(const Callbacks& callbacks) const {
  std::uint64_t freed = 0;
  for (const fs::path& path : paths_in(folder_ / "blobs")) {
    if (path.extension() != ".incomplete") continue;
    const BlobLock held = lock(path.stem(), callbacks);
    freed += remove_file(path);
  }
  remove_empty_folders();
  return freed;
}

/// Whether the path lies in the repository's folder once the links that lead to it are resolved.
bool Cache::owns(const fs::path& path) const {
  std::error_code absent;
  const fs::path parent = fs::canonical(path.parent_path(), absent);
  return !absent && (parent / "").native().starts_with((fs::canonical(folder_) / "").native());
}

/// Deletes a file, or a link and not what it leads to. Returns the bytes freed.
std::uint64_t Cache::remove_file(const fs::path& path) const {
  const fs::file_status status = fs::symlink_status(path);
  if (!owns(path) || !fs::exists(status) || fs::is_directory(status)) return 0;
  const std::uint64_t size = fs::is_regular_file(status) ? fs::file_size(path) : 0;
  fs::remove(path);
  return size;
}

/// Also deletes the refs to snapshots that are gone, which huggingface_hub takes for corruption.
void Cache::remove_empty_folders() const {
  prune(folder_);
  for (const fs::path& ref : paths_under(folder_ / "refs")) {
    const std::string commit = first_word_of(ref);
    if (is_hex(commit, 40) && !fs::exists(folder_ / "snapshots" / commit)) remove_file(ref);
  }
  // huggingface_hub notes there which files a snapshot lacks.
  if (!fs::exists(folder_ / "snapshots")) fs::remove_all(folder_ / ".no_exist");
  prune(folder_);
}

}  // namespace carat::hub
