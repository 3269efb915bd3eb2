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

#include <algorithm>
#include <array>
#include <functional>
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

  /// Returns the first page of the window behind `end`, with a page of slack for short rewinds.
  int first_kept_page(int end) const {
    return std::max(end - window - page_tokens, 0) / page_tokens;
  }

  /// Returns the largest position, up to `limit`, that has the sliding pages of a whole window.
  template <typename HasPage>
  int last_resume_point(int limit, const HasPage& has_sliding_page) const {
    int point = limit;
    for (int page = pages_for(point) - 1; page >= std::max(point - window, 0) / page_tokens;
         --page) {
      if (!has_sliding_page(page)) point = page * page_tokens;
    }
    return point;
  }

  /// Extends `digests` to have, for each full page of `tokens`, that of all tokens up to its end.
  void hash_pages(std::span<const Token> tokens, std::vector<Digest>& digests) const;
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

  /// Makes this table, which is empty, hold the same pages as `original`. Any number of threads may
  /// share one original at once.
  void share(PageTable& original) noexcept;

  /// Copy-on-write: if a last page that is partly filled is still shared after `share`, this takes
  /// a new page and has `copy` fill it. Call it before computing. Returns false if no page is left.
  using CopyPage = std::function<void(int pool, PageId from, PageId to)>;
  bool unshare_last_page(PageLimits limits, const CopyPage& copy);

  /// Fills this table, which is empty, with saved pages: as many of `tokens` as computing can go on
  /// from, and the windows of the held `checkpoints`. `fill` writes a page. If it throws, or if too
  /// few pages are left and this returns false, the table must be rewound to 0.
  bool restore(std::span<const Token> tokens, std::span<const int> checkpoints, PageLimits limits,
               const std::function<bool(int pool, int page)>& has_page,
               const std::function<void(int pool, int page, PageId id)>& fill);

  /// Records that `tokens`, for which pages are reserved, have been computed. Publishes the pages
  /// that are now full, and releases those that have left the window.
  void advance(std::span<const Token> tokens) noexcept;

  /// The prefix cache lookup: skips ahead to the longest prefix of `tokens` that is cached.
  void match_prefix(std::span<const Token> tokens) noexcept;

  /// Returns the digest of the page that is to be computed next, if `tokens` fill it.
  std::optional<Digest> next_digest(std::span<const Token> tokens);

  /// Returns the largest size, up to `limit`, from which computing can go on.
  int resume_point(int limit) const;

  /// Shrinks to that size, or further if it lies within a page that others have found in the cache.
  /// It must be called whenever a token from `limit` on changes.
  void rewind(int limit) noexcept;

  void set_checkpoints(std::vector<int> positions) { checkpoints_ = std::move(positions); }
  const std::vector<int>& checkpoints() const { return checkpoints_; }
  const std::vector<int>& held_checkpoints() const { return held_checkpoints_; }

  /// Makes a rewind to `position`, or up to a page before it, free. This lets go of the oldest
  /// checkpoint if too many are held.
  void hold_checkpoint(int position);

 private:
  void hash_pages(std::span<const Token> tokens) { geometry_.hash_pages(tokens, digests_); }
  int first_kept_page(int end) const { return geometry_.first_kept_page(end); }
  bool is_held(int page) const;
  bool is_worth_caching(int page) const;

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
  bool may_share_last_page_ = false;  ///< with a copy, although it is not full
};

}  // namespace carat
