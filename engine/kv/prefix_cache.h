// The prefix cache, which is also the page allocator of a model's paged KV cache.
//
// A page is in one of three states. It is *in use* while a sequence holds a reference to it, *idle*
// if nobody does but it is kept for a later prompt, and otherwise *free*. A full page is published
// under a digest of all the tokens up to its end, and is not written again while it is published.
//
// Only page ids are handled here. The memory behind an id belongs to the backend.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <mutex>
#include <span>
#include <vector>

#include "kernels/backend.h"

namespace carat {

using kernels::PageId;

/// A 128-bit hash. Its seed is secret and differs between processes, so that nobody can craft a
/// prompt or an image that the cache takes for somebody else's.
using Digest = std::array<std::uint32_t, 4>;

/// Hashes `bytes` as the continuation of whatever `prefix` is the digest of.
Digest digest_of(std::span<const std::byte> bytes, const Digest& prefix);

/// A backend never gives a page's memory back. So each pool reserves what one sequence of the
/// full context needs, and the pools compete only for the spare bytes.
struct PageBudget {
  struct Pool {
    std::size_t page_bytes = 0;
    int reserved_pages = 0;
  };
  std::array<Pool, kernels::max_pools> pools = {};
  std::size_t spare_bytes = 0;

  std::size_t reserved_bytes() const;
  std::size_t total_bytes() const { return reserved_bytes() + spare_bytes; }
};

/// How far the pools may grow for an allocation, in bytes.
struct PageLimits {
  std::size_t soft = 0;  ///< past this, idle pages are evicted before a pool grows
  std::size_t hard = 0;
};

/// What becomes of a published page once it is no longer in use.
enum class Retention : std::uint8_t {
  none,  ///< it is freed
  low,   ///< it is evicted first, and such pages take at most a quarter of the soft limit
  high,  ///< it is evicted, least recently used first, when no low page is left
};

/// The caller of every function must hold `mutex`. None allocates heap memory unless a pool grows.
class PrefixCache {
 public:
  explicit PrefixCache(const PageBudget& budget);

  /// Returns a page with one reference, or `no_page` if all that the limits allow are in use.
  PageId allocate(int pool, PageLimits limits);

  /// Drops a reference. The highest retention that any of the page's users asks for applies.
  void release(int pool, PageId id, Retention retention) noexcept;

  /// Lets `find` return the page, which is in use. Does nothing if it is published already.
  void publish(int pool, PageId id, const Digest& digest) noexcept;

  /// Withdraws a page that is not shared, so that its user can write to it again.
  void unpublish(int pool, PageId id) noexcept;

  /// Returns a page that is published under the digest, or `no_page`.
  PageId find(int pool, const Digest& digest) const;

  /// Adds a reference to a page that is in use, or that `find` has returned.
  void retain(int pool, PageId id) noexcept;

  bool is_shared(int pool, PageId id) const { return pools_[pool].pages[id].references > 1; }

  std::size_t used_bytes() const;       ///< of the pages that are in use or idle
  std::size_t published_bytes() const;  ///< of those that `find` can return

  mutable std::mutex mutex;

 private:
  using Index = std::multimap<Digest, PageId>;  // two sequences may have computed the same page
  using LruList = std::list<PageId>;            // least recently used first

  /// A page owns one node of the index and one of a queue, which are moved and never reallocated.
  struct Page {
    int references = 0;
    Retention retention = Retention::none;
    Index::node_type index_node;  ///< empty while the page is published
    Index::iterator in_index;
    LruList::iterator in_queue;
  };

  struct Pool {
    PageBudget::Pool budget;
    std::vector<Page> pages;   ///< all that were ever handed out, by id
    std::vector<PageId> free;  ///< a heap with the lowest id on top
    Index index;
    std::array<LruList, 3> queues;  ///< idle pages by retention, and all others under `none`

    LruList& queue(Retention retention) { return queues[static_cast<int>(retention)]; }
  };

  bool grow(Pool& pool, std::size_t limit);
  bool evict(int pool, Retention retention);
  void make_free(int pool, PageId id) noexcept;

  std::array<Pool, kernels::max_pools> pools_;
  std::size_t committed_bytes_;  ///< the reserved bytes, and the spare ones taken since
};

}  // namespace carat
