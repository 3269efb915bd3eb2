// The KV pages of one sequence: its block tables, in vLLM's terms.
//
// The table of the global layers is always complete. A sliding-window layer only needs the window
// behind the sequence's end, so its other pages go back to the prefix cache. Computing can resume
// only at a position whose whole window can still be found. A *checkpoint* is a position where a
// later prompt is likely to branch off. Its window is the last to be evicted, and it is never
// evicted while the sequence holds the checkpoint.
//
//                    held checkpoint        held checkpoint            size
//   global    [0][1][2][3][4][5][6][7][8][9][10][11][12][13][14][15][16]
//   sliding    -  - [2][3][4] -  -  -  - [0][ 1][ 5]  -   - [ 7][ 8][ 6]
#pragma once

#include <array>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "carat/tokenizer.h"
#include "engine/kv/prefix_cache.h"
#include "engine/model/config.h"

namespace carat {

struct PageGeometry {
  int page_tokens = 0;
  int window = 0;
  int context = 0;
  /// One for regenerating the last answer, and one for editing the message before it.
  int held_checkpoints = 2;

  int pages_for(int tokens) const { return (tokens + page_tokens - 1) / page_tokens; }

  /// The most pages that one sequence holds in a pool while it grows by `batch` tokens at a time.
  int max_pages(int pool, int batch) const;
};

/// One thread at a time may use a table. Tables on different threads may share a cache.
class PageTable {
 public:
  /// Without `caches_released_pages`, others can share its pages only for as long as it holds them.
  PageTable(PrefixCache& cache, const PageGeometry& geometry, bool caches_released_pages);
  PageTable(const PageTable&) = delete;
  PageTable& operator=(const PageTable&) = delete;
  ~PageTable() { rewind(0); }

  /// How many leading positions have their keys and values in the pages.
  int size() const { return size_; }
  kernels::PageTables tables() const { return {tables_[global_pool], tables_[sliding_pool]}; }

  /// Allocates pages for the positions below `end`. If too few are left, it takes none and returns
  /// false.
  bool reserve(int end, PageLimits limits);

  /// Records that `tokens`, for which pages are reserved, have been computed. Publishes the pages
  /// that are now full, and releases those that have left the window.
  void advance(std::span<const Token> tokens) noexcept;

  /// The prefix cache lookup: skips ahead to the longest prefix of `tokens` that is cached.
  void match_prefix(std::span<const Token> tokens) noexcept;

  /// Returns the digest of the page that is to be computed next, if `tokens` fill it.
  std::optional<Digest> next_digest(std::span<const Token> tokens);

  /// Shrinks to the largest size, up to `limit`, from which computing can go on. It must be called
  /// whenever a token from `limit` on changes.
  void rewind(int limit) noexcept;

  void set_checkpoints(std::vector<int> positions) { checkpoints_ = std::move(positions); }

  /// Makes a rewind to `position`, or up to a page before it, free. This lets go of the oldest
  /// checkpoint if too many are held.
  void hold_checkpoint(int position);

 private:
  void hash_pages(std::span<const Token> tokens);
  int first_kept_page(int end) const;
  bool is_held(int page) const;
  bool is_worth_caching(int page) const;
  template <typename HasPage>
  int last_resume_point(int limit, const HasPage& has_sliding_page) const;

  // These need the cache's mutex.
  void release(int pool, int page) noexcept;
  void release_behind_window(int first_page) noexcept;
  void release_from(int first_page) noexcept;

  PrefixCache& cache_;
  PageGeometry geometry_;
  bool caches_released_pages_;
  std::array<std::vector<PageId>, kernels::max_pools> tables_;
  std::vector<Digest> digests_;  ///< of the tokens up to the end of each page, as far as is known
  std::vector<int> checkpoints_;
  std::vector<int> held_checkpoints_;  ///< oldest first
  int size_ = 0;
};

}  // namespace carat
