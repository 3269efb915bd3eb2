// One repository's part of the cache that carat shares with huggingface_hub:
//
//   .locks/models--OWNER--NAME/HASH.lock    held with flock by whoever writes that blob
//   models--OWNER--NAME/
//     refs/main                             the latest commit seen
//     blobs/HASH                            a verified file; HASH.incomplete until then
//     snapshots/COMMIT/FILE                 a relative link to the blob
#pragma once

#include <filesystem>
#include <optional>
#include <stop_token>
#include <string>

#include "engine/hub/names.h"
#include "examples/carat/cli/files.h"

namespace carat::hub {

class Cache {
 public:
  Cache(const std::filesystem::path& root, const std::string& repository);

  /// The first file that is selected, from the latest snapshot in which any is.
  std::optional<std::filesystem::path> find(const Select& select) const;

  std::filesystem::path blob(const std::string& hash) const;
  std::filesystem::path entry(const std::string& commit, const std::string& file) const;

  /// Waits for the sole right to write a blob, which lasts until the returned file is closed.
  cli::File lock(const std::string& hash, const std::stop_token& stop) const;

  /// Makes the entry a link to the blob.
  void link(const std::string& commit, const std::string& file, const std::string& hash) const;

  void set_latest(const std::string& commit) const;

 private:
  std::string latest() const;

  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace carat::hub
