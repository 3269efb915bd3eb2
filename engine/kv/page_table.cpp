#include "engine/kv/page_table.h"

#include <algorithm>
#include <mutex>

namespace carat {

using kernels::no_page;

int PageGeometry::max_pages(int pool, int batch) const {
  if (pool == global_pool) return pages_for(context);
  // A run of tokens that starts inside a page touches one page more, and a page of slack is kept.
  const auto pages_behind = [&](int tokens) { return pages_for(tokens) + 2; };
  return std::min(pages_for(context),
                  pages_behind(window + batch) + held_checkpoints * pages_behind(window));
}

void PageGeometry::hash_pages(std::span<const Token> tokens, std::vector<Digest>& digests) const {
  const std::size_t length = page_tokens;
  for (std::size_t page = digests.size(); page < tokens.size() / length; ++page) {
    digests.push_back(digest_of(std::as_bytes(tokens.subspan(page * length, length)),
                                page > 0 ? digests.back() : Digest()));
  }
}

PageTable::PageTable(PrefixCache& cache, const PageGeometry& geometry, bool caches_released_pages)
    : cache_(cache), geometry_(geometry), caches_released_pages_(caches_released_pages) {
  const int max_pages = geometry.pages_for(geometry.context);
  for (std::vector<PageId>& table : tables_) table.reserve(max_pages);
  digests_.reserve(max_pages);
  held_checkpoints_.reserve(geometry.held_checkpoints + 1);
}

bool PageTable::reserve(int end, PageLimits limits) {
  const auto pages_before = static_cast<int>(tables_[sliding_pool].size());
  if (pages_before >= geometry_.pages_for(end)) return true;

  const std::scoped_lock lock(cache_.mutex);
  for (const int pool : {global_pool, sliding_pool}) {
    while (std::ssize(tables_[pool]) < geometry_.pages_for(end)) {
      if (tables_[pool].emplace_back(cache_.allocate(pool, limits)) != no_page) continue;
      release_from(pages_before);
      return false;
    }
  }
  return true;
}

void PageTable::share(PageTable& original) noexcept {
  // The vectors have room for a whole context, so nothing is allocated.
  size_ = original.size_;
  digests_ = original.digests_;
  held_checkpoints_ = original.held_checkpoints_;
  const std::scoped_lock lock(cache_.mutex);
  may_share_last_page_ = original.may_share_last_page_ = size_ % geometry_.page_tokens > 0;
  original.release_from(geometry_.pages_for(size_));  // those that were reserved for a draft
  for (const int pool : {global_pool, sliding_pool}) {
    tables_[pool] = original.tables_[pool];
    for (const PageId id : tables_[pool]) {
      if (id != no_page) cache_.retain(pool, id);
    }
  }
}

bool PageTable::unshare_last_page(PageLimits limits, const CopyPage& copy) {
  if (!may_share_last_page_) return true;
  const std::scoped_lock lock(cache_.mutex);
  for (const int pool : {global_pool, sliding_pool}) {
    PageId& last = tables_[pool].back();
    if (!cache_.is_shared(pool, last)) continue;
    const PageId spare = cache_.allocate(pool, limits);
    if (spare == no_page) return false;
    try {
      copy(pool, last, spare);
    } catch (...) {
      cache_.release(pool, spare, Retention::none);
      throw;
    }
    cache_.release(pool, std::exchange(last, spare), Retention::none);
  }
  may_share_last_page_ = false;
  return true;
}

bool PageTable::restore(std::span<const Token> tokens, std::span<const int> checkpoints,
                        PageLimits limits, const std::function<bool(int pool, int page)>& has_page,
                        const std::function<void(int pool, int page, PageId id)>& fill) {
  const int size = geometry_.last_resume_point(
      static_cast<int>(tokens.size()), [&](int page) { return has_page(sliding_pool, page); });
  held_checkpoints_.clear();
  for (const int held :
       checkpoints.last(std::min<std::size_t>(checkpoints.size(), geometry_.held_checkpoints))) {
    held_checkpoints_.push_back(std::min(held, size));
  }

  for (const int pool : {global_pool, sliding_pool}) {
    tables_[pool].assign(geometry_.pages_for(size), no_page);
    for (int page = 0; page < geometry_.pages_for(size); ++page) {
      const bool is_kept = page >= first_kept_page(size) || is_held(page);
      if (pool == sliding_pool && !(is_kept && has_page(pool, page))) continue;
      std::unique_lock lock(cache_.mutex);
      const PageId id = tables_[pool][page] = cache_.allocate(pool, limits);
      lock.unlock();
      if (id == no_page) return false;
      fill(pool, page, id);
    }
  }
  advance(tokens.first(size));
  return true;
}

void PageTable::advance(std::span<const Token> tokens) noexcept {
  const int before = std::exchange(size_, static_cast<int>(tokens.size()));
  const int first_full = before / geometry_.page_tokens;
  const int end_full = size_ / geometry_.page_tokens;
  if (first_full == end_full && first_kept_page(before) == first_kept_page(size_)) return;

  hash_pages(tokens);
  const std::scoped_lock lock(cache_.mutex);
  for (const int pool : {global_pool, sliding_pool}) {
    for (int page = first_full; page < end_full; ++page) {
      if (tables_[pool][page] != no_page) cache_.publish(pool, tables_[pool][page], digests_[page]);
    }
  }
  release_behind_window(first_kept_page(before));
}

void PageTable::match_prefix(std::span<const Token> tokens) noexcept {
  hash_pages(tokens);
  const int num_full = static_cast<int>(tokens.size()) / geometry_.page_tokens;
  const int num_own = size_ / geometry_.page_tokens;
  const std::scoped_lock lock(cache_.mutex);
  const auto find = [&](int pool, int page) {
    const bool is_own = page < num_own && tables_[pool][page] != no_page;
    return is_own ? tables_[pool][page] : cache_.find(pool, digests_[page]);
  };

  int num_cached = num_own;
  while (num_cached < num_full && find(global_pool, num_cached) != no_page) ++num_cached;
  if (num_cached == num_own) return;
  const int point = geometry_.last_resume_point(num_cached * geometry_.page_tokens, [&](int page) {
    return find(sliding_pool, page) != no_page;
  });
  if (point <= size_) return;

  release_from(num_own);
  size_ = point;
  for (const int pool : {global_pool, sliding_pool}) {
    std::vector<PageId>& table = tables_[pool];
    table.resize(point / geometry_.page_tokens, no_page);
    for (int page = 0; page < std::ssize(table); ++page) {
      const bool is_wanted = pool == global_pool || is_worth_caching(page);
      if (table[page] != no_page || !is_wanted) continue;
      table[page] = find(pool, page);
      if (table[page] != no_page) cache_.retain(pool, table[page]);
    }
  }
  // The windows of earlier checkpoints go straight back, now as the most recently used pages.
  release_behind_window(0);
}

std::optional<Digest> PageTable::next_digest(std::span<const Token> tokens) {
  hash_pages(tokens);
  const int page = size_ / geometry_.page_tokens;
  if (page >= std::ssize(tokens) / geometry_.page_tokens) return {};
  return digests_[page];
}

int PageTable::resume_point(int limit) const {
  return geometry_.last_resume_point(
      std::min(limit, size_), [&](int page) { return tables_[sliding_pool][page] != no_page; });
}

void PageTable::rewind(int limit) noexcept {
  digests_.resize(std::min<std::size_t>(digests_.size(), limit / geometry_.page_tokens));
  int point = resume_point(limit);

  // Going on from the middle of a page overwrites the rest of it, which others must not see.
  const std::scoped_lock lock(cache_.mutex);
  const int page = point / geometry_.page_tokens;
  const bool is_copied_on_write = may_share_last_page_ && page == size_ / geometry_.page_tokens;
  if (point % geometry_.page_tokens > 0 && !is_copied_on_write) {
    const auto is_shared = [&](int pool) { return cache_.is_shared(pool, tables_[pool][page]); };
    if (is_shared(global_pool) || is_shared(sliding_pool)) {
      point = resume_point(page * geometry_.page_tokens);
    } else {
      for (const int pool : {global_pool, sliding_pool})
        cache_.unpublish(pool, tables_[pool][page]);
    }
  }
  release_from(geometry_.pages_for(point));
  size_ = point;
  for (int& checkpoint : held_checkpoints_) checkpoint = std::min(checkpoint, limit);
  release_behind_window(0);
}

void PageTable::hold_checkpoint(int position) {
  // The new checkpoint's page of slack serves any that lies just before it.
  std::erase_if(held_checkpoints_,
                [&](int held) { return held >= position - geometry_.page_tokens; });
  held_checkpoints_.push_back(position);
  if (std::ssize(held_checkpoints_) > geometry_.held_checkpoints)
    held_checkpoints_.erase(held_checkpoints_.begin());
  const std::scoped_lock lock(cache_.mutex);
  release_behind_window(0);
}

bool PageTable::is_held(int page) const {
  return std::ranges::any_of(held_checkpoints_, [&](int held) {
    return page >= first_kept_page(held) && page < geometry_.pages_for(held);
  });
}

/// The sequence's end counts as a checkpoint. Another sequence can take only full pages, so it
/// would resume at the page boundary before a checkpoint.
bool PageTable::is_worth_caching(int page) const {
  const auto is_behind = [&](int checkpoint) {
    const int end = checkpoint / geometry_.page_tokens;
    return page < end && page >= first_kept_page(end * geometry_.page_tokens);
  };
  return page >= first_kept_page(size_) || is_held(page) ||
         std::ranges::any_of(checkpoints_, is_behind);
}

void PageTable::release(int pool, int page) noexcept {
  const PageId id = std::exchange(tables_[pool][page], no_page);
  if (id == no_page) return;
  if (!caches_released_pages_) return cache_.release(pool, id, Retention::none);
  const bool is_valuable = pool == global_pool || is_worth_caching(page);
  cache_.release(pool, id, is_valuable ? Retention::high : Retention::low);
}

void PageTable::release_behind_window(int first_page) noexcept {
  for (int page = first_page; page < first_kept_page(size_); ++page) {
    if (tables_[sliding_pool][page] != no_page && !is_held(page)) release(sliding_pool, page);
  }
}

/// The last page goes first, so that a page is evicted before those that lead up to it.
void PageTable::release_from(int first_page) noexcept {
  if (first_page <= size_ / geometry_.page_tokens) may_share_last_page_ = false;
  for (const int pool : {global_pool, sliding_pool}) {
    for (std::vector<PageId>& table = tables_[pool]; std::ssize(table) > first_page;
         table.pop_back()) {
      release(pool, static_cast<int>(table.size()) - 1);
    }
  }
}

}  // namespace carat
