// The pages of earlier requests, kept for later ones that begin alike. Each entry is one whole page
// of tokens, and follows the entry for the page before it:
//
//                              ,-[G ][G ][GS]     an answer, with its thoughts
//   root-[G ][G ][GS][GS][GS]-<
//                              `-[GS][GS]         the next turn, without them
//
// An entry always has its global page (G), but may have lost its sliding one (S). A request can
// resume wherever the sliding pages of a whole window are left. It touches no tensor.
#pragma once

#include <array>
#include <list>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "carat/tokenizer.h"
#include "engine/kv/page_table.h"

namespace carat {

class PrefixCache {
 public:
  /// Sliding pages that are behind no anchor may take up to `filler_bytes`.
  PrefixCache(PageAllocator& allocator, const PageGeometry& geometry, std::size_t filler_bytes);
  PrefixCache(const PrefixCache&) = delete;
  PrefixCache& operator=(const PrefixCache&) = delete;
  ~PrefixCache() { clear(); }

  /// Takes a share in the whole pages of `tokens`, which are computed and will not be written
  /// again. `anchors` are positions where a later request is likely to depart from them.
  void keep(std::span<const Token> tokens, kernels::PageTables tables,
            std::span<const int> anchors);

  /// Moves `pages` on to the furthest point of `tokens` that the cache can resume, if that is
  /// ahead.
  void resume(std::span<const Token> tokens, PageTable& pages);

  /// Frees the page of a pool that is least likely to be missed. False if all are in use.
  bool evict(int pool);

  void clear();
  std::size_t bytes() const;

 private:
  struct Entry;
  using Key = std::pair<Entry*, std::vector<Token>>;  ///< the entry before, and the page's tokens
  using Queue = std::list<Entry*>;                    ///< the longest unused first

  struct Entry {
    const Key* key = nullptr;
    int followers = 0;
    PageId global = kernels::no_page;
    PageId sliding = kernels::no_page;
    Queue::iterator global_place = {};
    Queue* sliding_queue = nullptr;
    Queue::iterator sliding_place = {};
  };

  const Key& key_of(std::span<const Token> tokens, int page);
  void find_path(std::span<const Token> tokens);
  void add_to_path(std::span<const Token> tokens, PageId global);
  void touch_path();
  void merge_global(Entry& entry, PageId page);
  bool is_anchored(int page, std::span<const int> anchors) const;
  void keep_sliding(Entry& entry, PageId page, bool anchored);
  void drop_sliding(Entry& entry);
  bool evict_sliding(Queue& queue);
  bool evict_entry();

  PageAllocator& allocator_;
  PageGeometry geometry_;
  std::size_t most_filler_;

  std::map<Key, Entry> entries_;
  Queue by_use_;  ///< every entry, each ahead of the one that it follows
  Queue anchored_;
  Queue filler_;

  // Kept between calls, to spare allocations.
  Key key_;
  std::vector<Entry*> path_;
  std::array<std::vector<PageId>, kernels::max_pools> tables_;
};

}  // namespace carat
