// One repository's part of the cache that carat shares with huggingface_hub:
//
//   .locks/models--OWNER--NAME/HASH.lock    held by whoever writes or deletes that blob
//   models--OWNER--NAME/
//     refs/main                             the latest commit seen
//     blobs/HASH                            a verified file; HASH.incomplete until then
//     snapshots/COMMIT/FILE                 an entry: a relative link to the blob
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "engine/hub/names.h"
#include "engine/hub/system.h"

namespace carat::hub {

/// The cached files of one commit.
struct Snapshot {
  std::filesystem::path folder;
  FileNames files;  ///< without the entries whose blob is gone
};

class Cache {
 public:
  Cache(const std::filesystem::path& root, const std::string& repository);

  /// Returns the names of the model repositories in a cache, in alphabetical order.
  static std::vector<std::string> repositories(const std::filesystem::path& root);

  /// Returns the snapshots, the latest first.
  std::vector<Snapshot> snapshots() const;

  std::filesystem::path blob(const std::string& hash) const;
  std::filesystem::path entry(const std::string& commit, const std::string& file) const;
  BlobLock lock(const std::string& hash, const Callbacks& callbacks) const;

  /// Makes the entry a link to the blob.
  void link(const std::string& commit, const std::string& file, const std::string& hash) const;

  void set_latest(const std::string& commit) const;

  /// Deletes these files from every snapshot, with each blob that no other entry links to. Returns
  /// the bytes freed. Nothing outside the repository's folder is deleted, wherever links lead.
  std::uint64_t remove(const FileNames& files, const Callbacks& callbacks) const;

  /// Deletes unfinished downloads, and returns the bytes freed.
  std::uint64_t remove_partial_files(const Callbacks& callbacks) const;

 private:
  std::string latest() const;
  bool owns(const std::filesystem::path& path) const;
  std::uint64_t remove_file(const std::filesystem::path& path) const;
  void remove_empty_folders() const;

  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace carat::hub
