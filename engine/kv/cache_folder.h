// The folder of a disk cache: its files, the blocks in them, and its budget of bytes.
//
// A file is a session file with the tokens of one prefix, and those of its blocks that no other
// file had. It is never changed, and its time of modification tells when it was last used. The
// folder holds no other state, so any number of processes and models can share it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "engine/kv/page_table.h"
#include "engine/kv/session_file.h"

namespace carat {

/// Any thread may call its functions.
class CacheFolder {
 public:
  /// Where a block lies.
  struct Place {
    std::filesystem::path file;
    std::uint64_t checksum = 0;  ///< of that file's index
    int block = 0;
  };

  /// Is told of each damaged file that has been removed. It must not throw.
  using OnDamage = std::function<void(const DamagedFile&)>;

  /// Creates the folder and brings it within the budget. Throws Error if it cannot be written to.
  /// Only blocks of `origin` are found. A page of `geometry` is one block.
  CacheFolder(std::filesystem::path path, std::uint64_t budget, const CacheOrigin& origin,
              const PageGeometry& geometry, OnDamage on_damage);

  const CacheOrigin& origin() const { return origin_; }

  /// Catches up with the files that have been added or removed, by any process. It removes those
  /// whose index is damaged.
  void refresh();

  /// Looks for a block by the digest of all tokens up to its end, as the prefix cache does.
  std::optional<Place> find(int pool, const Digest& digest) const;

  /// Writes a file, for which those that were used longest ago make room. Returns false if there is
  /// no room beside the files in `keep`. `fill` is as for `write_session`.
  bool add(const CacheIndex& index, std::span<const std::filesystem::path> keep,
           const std::function<void(KvBlock, std::span<std::byte>)>& fill);

  /// Marks files as used. The first becomes the most recent, so it is removed last.
  static void touch(std::span<const std::filesystem::path> files);

  /// Removes a damaged file. Its blocks are still found until the next `refresh`.
  void discard(const std::filesystem::path& file, const DamagedFile& damage) const;

 private:
  using Blocks = std::multimap<std::pair<int, Digest>, Place>;

  std::vector<std::filesystem::path> list() const;
  std::vector<Blocks::iterator> read_blocks(const std::filesystem::path& file);
  bool make_room(std::uint64_t bytes, std::span<const std::filesystem::path> keep) const;

  std::filesystem::path path_;
  std::uint64_t budget_;
  CacheOrigin origin_;
  PageGeometry geometry_;
  OnDamage on_damage_;

  mutable std::mutex mutex_;  ///< guards the rest
  Blocks blocks_;
  std::map<std::filesystem::path, std::vector<Blocks::iterator>> files_;
};

}  // namespace carat
