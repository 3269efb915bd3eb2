#include "engine/kv/cache_folder.h"

#include <fmt/format.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <random>
#include <string_view>
#include <system_error>

#include "carat/error.h"

namespace carat {
namespace {

namespace fs = std::filesystem;

// The folder is listed for each prompt, so it must not grow long, however small its files are.
constexpr std::size_t max_cache_files = 4096;

// Every file is written under the temporary name of this one. So all writers take turns, and the
// budget holds between them.
constexpr std::string_view shared_target = "prefix";

constexpr std::size_t random_digits = 16;

/// A name ends with a checksum of its start, so no other program's file is taken for the cache's.
std::string cache_file_name(std::string_view start) {
  return fmt::format("{}{:016x}.carat-kv", start, XXH3_64bits(start.data(), start.size()));
}

std::string new_cache_file_name() {
  std::random_device device;
  const auto number = std::uniform_int_distribution<std::uint64_t>()(device);
  return cache_file_name(fmt::format("{:0{}x}", number, random_digits));
}

}  // namespace

CacheFolder::CacheFolder(fs::path path, std::uint64_t budget, const CacheOrigin& origin,
                         const PageGeometry& geometry, OnDamage on_damage)
    : path_(std::move(path)),
      budget_(budget),
      origin_(origin),
      geometry_(geometry),
      on_damage_(std::move(on_damage)) {
  create_private_folder(path_);
  const AtomicFile turn(path_ / shared_target);
  make_room(0, {});
}

void CacheFolder::refresh() {
  const std::scoped_lock lock(mutex_);
  const std::vector<fs::path> present = list();
  std::erase_if(files_, [&](const auto& entry) {
    if (std::ranges::binary_search(present, entry.first)) return false;
    for (const Blocks::iterator block : entry.second) blocks_.erase(block);
    return true;
  });
  for (const fs::path& file : present) {
    try {
      if (!files_.contains(file)) files_[file] = read_blocks(file);
    } catch (const DamagedFile& damage) {
      discard(file, damage);
    } catch (const Error&) {
      // It is gone, of another version, or cannot be opened just now. The next refresh tries again.
    }
  }
}

std::optional<CacheFolder::Place> CacheFolder::find(int pool, const Digest& digest) const {
  const std::scoped_lock lock(mutex_);
  const auto found = blocks_.find({pool, digest});
  return found == blocks_.end() ? std::nullopt : std::optional(found->second);
}

bool CacheFolder::add(const CacheIndex& index, std::span<const fs::path> keep,
                      const std::function<void(KvBlock, std::span<std::byte>)>& fill) {
  create_private_folder(path_);  // in case that somebody has cleared the cache by removing it
  AtomicFile file(path_ / shared_target);
  if (!make_room(session_bytes(0, index), keep)) return false;
  write_session(file, SessionKind::prefix, {}, index, fill);
  file.commit_as(path_ / new_cache_file_name());
  refresh();
  return true;
}

void CacheFolder::touch(std::span<const fs::path> files) {
  std::error_code is_gone;
  std::for_each(files.rbegin(), files.rend(), [&](const fs::path& file) {
    fs::last_write_time(file, fs::file_time_type::clock::now(), is_gone);
  });
}

void CacheFolder::discard(const fs::path& file, const DamagedFile& damage) const {
  std::error_code ignored;
  if (fs::remove(file, ignored)) on_damage_(damage);
}

/// Returns the cache's own files, in the order of their names.
std::vector<fs::path> CacheFolder::list() const {
  std::vector<fs::path> files;
  std::error_code error;
  for (fs::directory_iterator entry(path_, error); entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::string name = entry->path().filename().string();
    if (name == cache_file_name(std::string_view(name).substr(0, random_digits)))
      files.push_back(entry->path());
  }
  std::ranges::sort(files);
  return files;
}

/// A file for another model has no blocks.
std::vector<CacheFolder::Blocks::iterator> CacheFolder::read_blocks(const fs::path& file) {
  SessionReader reader(file, SessionKind::prefix);
  const CacheIndex& index = reader.read_index();
  if (index.origin != origin_ || index.tokens.size() % block_tokens != 0) return {};
  std::vector<Digest> digests;
  geometry_.hash_pages(index.tokens, digests);
  std::vector<Blocks::iterator> added;
  for (int place = 0; place < std::ssize(index.blocks); ++place) {
    const auto [pool, number] = index.blocks[place];
    added.push_back(blocks_.insert({{pool, digests[number]}, {file, reader.checksum(), place}}));
  }
  return added;
}

/// The caller has the folder's turn to write. If there is no way to make room, nothing is removed.
bool CacheFolder::make_room(std::uint64_t bytes, std::span<const fs::path> keep) const {
  struct Candidate {
    fs::file_time_type last_used;
    std::uint64_t bytes;
    fs::path file;
  };
  std::vector<Candidate> candidates;
  std::uint64_t kept_bytes = bytes;
  std::size_t num_files = 1;
  for (const fs::path& file : list()) {
    std::error_code error;
    const std::uint64_t size = fs::file_size(file, error);
    if (error) continue;
    bytes += size;
    ++num_files;
    if (std::ranges::find(keep, file) != keep.end()) {
      kept_bytes += size;
    } else {
      candidates.push_back({fs::last_write_time(file, error), size, file});
    }
  }
  if (kept_bytes > budget_) return false;

  const auto fits = [&] { return bytes <= budget_ && num_files <= max_cache_files; };
  std::ranges::sort(candidates, {}, &Candidate::last_used);
  for (const Candidate& oldest : candidates) {
    if (fits()) break;
    std::error_code error;
    fs::remove(oldest.file, error);
    if (error) continue;
    bytes -= oldest.bytes;
    --num_files;
  }
  return fits();
}

}  // namespace carat
