// Downloads a repository's files into the cache. A download can be resumed, and a file gets its
// name only once its hash matches.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/hub/cache.h"
#include "engine/hub/http.h"
#include "engine/hub/usability.h"

namespace carat::hub {

struct RemoteFile {
  std::string name;
  std::string address;  ///< under the endpoint
  std::string hash;     ///< SHA-256, or Git's SHA-1 for a small file that is kept in Git itself
  std::uint64_t size;
};

/// Returns a file's SHA-256, or its Git hash if `expected` has the length of one.
std::string hash_like(const std::string& expected, const std::filesystem::path& path,
                      const Callbacks& callbacks);

/// One repository on the hub, and its copy in the cache.
class Repository {
 public:
  /// Returns the names that are wanted among a repository's files, the best first.
  using Select = std::function<FileNames(const FileNames& files)>;

  Repository(const std::string& name, const Callbacks& callbacks);

  bool is_offline() const { return settings_.offline; }

  /// Returns the selected files that are cached with all their shards, the latest snapshot's first.
  std::vector<std::filesystem::path> cached(const Select& select) const;

  /// Brings the first selected file of the latest commit into the cache, with all its shards, and
  /// repairs a damaged copy. Returns nullopt if nothing is selected. A large file is downloaded
  /// only if its header passes `check`.
  std::optional<std::filesystem::path> fetch(const Select& select, const FileCheck& check);

 private:
  std::optional<std::filesystem::path> fetch_latest(const Select& select, const FileCheck& check);
  void list_files();
  std::filesystem::path local_copy(const RemoteFile& file) const;
  std::uint64_t bytes_missing(const RemoteFile& file) const;
  void discard_if_damaged(const RemoteFile& file);
  void require_space(std::uint64_t needed) const;
  FileStart fetch_start(const RemoteFile& file, std::uint64_t size);
  void check_headers(const std::vector<RemoteFile>& shards, const FileCheck& check);
  void fetch_whole(const RemoteFile& file);

  std::string name_;
  Settings settings_ = Settings::from_environment();
  Cache cache_;
  Http http_;
  std::string commit_;  ///< the latest, once it has been listed
  FileNames files_;     ///< those of that commit
};

}  // namespace carat::hub
