#include "engine/kv/prefix_cache.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <functional>
#include <random>
#include <utility>

namespace carat {

Digest digest_of(std::span<const std::byte> bytes, const Digest& prefix) {
  static const std::uint64_t seed = [] {
    std::random_device device;
    return std::uniform_int_distribution<std::uint64_t>()(device);
  }();
  const auto hash = [](std::span<const std::byte> input) {
    return std::bit_cast<Digest>(XXH3_128bits_withSeed(input.data(), input.size(), seed));
  };
  const std::array<Digest, 2> both = {prefix, hash(bytes)};
  return hash(std::as_bytes(std::span(both)));
}

std::size_t PageBudget::reserved_bytes() const {
  std::size_t bytes = 0;
  for (const Pool& pool : pools) bytes += pool.page_bytes * pool.reserved_pages;
  return bytes;
}

PrefixCache::PrefixCache(const PageBudget& budget) : committed_bytes_(budget.reserved_bytes()) {
  for (std::size_t i = 0; i < pools_.size(); ++i) pools_[i].budget = budget.pools[i];
}

PageId PrefixCache::allocate(int pool, PageLimits limits) {
  Pool& from = pools_[pool];
  // A pool never shrinks, so pages that are unlikely to be reused must not make it grow for long.
  const std::size_t low_bytes = from.queue(Retention::low).size() * from.budget.page_bytes;
  const bool has_free_page = !from.free.empty() ||
                             (low_bytes > limits.soft / 4 && evict(pool, Retention::low)) ||
                             grow(from, limits.soft) || evict(pool, Retention::low) ||
                             evict(pool, Retention::high) || grow(from, limits.hard);
  if (!has_free_page) return kernels::no_page;

  // The lowest id goes first, because a backend commits memory up to the highest that it has seen.
  std::ranges::pop_heap(from.free, std::greater());
  const PageId id = from.free.back();
  from.free.pop_back();
  from.pages[id].references = 1;
  return id;
}

void PrefixCache::release(int pool, PageId id, Retention retention) noexcept {
  Pool& to = pools_[pool];
  Page& page = to.pages[id];
  if (page.index_node.empty()) page.retention = std::max(page.retention, retention);
  if (--page.references > 0) return;
  if (page.retention == Retention::none) return make_free(pool, id);
  LruList& queue = to.queue(page.retention);
  queue.splice(queue.end(), to.queue(Retention::none), page.in_queue);
}

void PrefixCache::publish(int pool, PageId id, const Digest& digest) noexcept {
  Page& page = pools_[pool].pages[id];
  if (page.index_node.empty()) return;
  page.index_node.key() = digest;
  page.in_index = pools_[pool].index.insert(std::exchange(page.index_node, {}));
}

void PrefixCache::unpublish(int pool, PageId id) noexcept {
  Page& page = pools_[pool].pages[id];
  if (page.index_node.empty()) page.index_node = pools_[pool].index.extract(page.in_index);
  page.retention = Retention::none;
}

PageId PrefixCache::find(int pool, const Digest& digest) const {
  const Index& index = pools_[pool].index;
  const auto found = index.find(digest);
  return found == index.end() ? kernels::no_page : found->second;
}

void PrefixCache::retain(int pool, PageId id) noexcept {
  Pool& from = pools_[pool];
  Page& page = from.pages[id];
  if (page.references++ > 0) return;
  LruList& not_idle = from.queue(Retention::none);
  not_idle.splice(not_idle.end(), from.queue(page.retention), page.in_queue);
}

std::size_t PrefixCache::used_bytes() const {
  std::size_t bytes = 0;
  for (const Pool& pool : pools_)
    bytes += (pool.pages.size() - pool.free.size()) * pool.budget.page_bytes;
  return bytes;
}

std::size_t PrefixCache::published_bytes() const {
  std::size_t bytes = 0;
  for (const Pool& pool : pools_) bytes += pool.index.size() * pool.budget.page_bytes;
  return bytes;
}

/// Adds a free page to a pool that has none, unless that would take the pools past `limit` bytes.
bool PrefixCache::grow(Pool& pool, std::size_t limit) {
  const auto id = static_cast<PageId>(pool.pages.size());
  const std::size_t cost = id < pool.budget.reserved_pages ? 0 : pool.budget.page_bytes;
  if (cost > 0 && committed_bytes_ + cost > limit) return false;

  LruList& not_idle = pool.queue(Retention::none);
  pool.pages.push_back({.index_node = pool.index.extract(pool.index.emplace(Digest(), id)),
                        .in_index = {},
                        .in_queue = not_idle.insert(not_idle.end(), id)});
  pool.free.reserve(pool.pages.capacity());  // so that `release` never allocates
  pool.free.push_back(id);
  committed_bytes_ += cost;
  return true;
}

/// Frees the least recently used idle page of a retention. Returns false if there is none.
bool PrefixCache::evict(int pool, Retention retention) {
  LruList& queue = pools_[pool].queue(retention);
  if (queue.empty()) return false;
  const PageId id = queue.front();
  LruList& not_idle = pools_[pool].queue(Retention::none);
  not_idle.splice(not_idle.end(), queue, queue.begin());
  make_free(pool, id);
  return true;
}

void PrefixCache::make_free(int pool, PageId id) noexcept {
  unpublish(pool, id);
  pools_[pool].free.push_back(id);
  std::ranges::push_heap(pools_[pool].free, std::greater());
}

}  // namespace carat
