#include "engine/kv/prefix_cache.h"

#include <algorithm>

namespace carat {

using kernels::no_page;

PrefixCache::PrefixCache(PageAllocator& allocator, const PageGeometry& geometry,
                         std::size_t filler_bytes)
    : allocator_(allocator),
      geometry_(geometry),
      most_filler_(filler_bytes / allocator.page_bytes(sliding_pool)) {}

void PrefixCache::clear() {
  for (Entry* entry : by_use_) {
    drop_sliding(*entry);
    allocator_.release(global_pool, entry->global);
  }
  by_use_.clear();
  entries_.clear();
}

void PrefixCache::keep(std::span<const Token> tokens, kernels::PageTables tables,
                       std::span<const int> anchors) {
  const int count = static_cast<int>(tokens.size()) / geometry_.page_tokens;
  find_path(tokens);
  while (std::ssize(path_) < count) add_to_path(tokens, tables[global_pool][path_.size()]);
  touch_path();

  for (int page = 0; page < count; ++page) {
    Entry& entry = *path_[page];
    merge_global(entry, tables[global_pool][page]);
    const PageId sliding = tables[sliding_pool][page];
    const bool anchored = is_anchored(page, anchors);
    if (sliding != no_page || (anchored && entry.sliding != no_page))
      keep_sliding(entry, sliding, anchored);
  }
  while (filler_.size() > most_filler_) drop_sliding(*filler_.front());
}

void PrefixCache::resume(std::span<const Token> tokens, PageTable& pages) {
  find_path(tokens);
  touch_path();
  const int window_pages = geometry_.pages_for(geometry_.window);
  auto count = static_cast<int>(path_.size());
  for (int page = count - 1; page >= std::max(count - window_pages, 0); --page) {
    if (path_[page]->sliding == no_page) count = page;
  }
  if (count * geometry_.page_tokens <= pages.size()) return;

  for (std::vector<PageId>& table : tables_) table.clear();
  for (int page = 0; page < count; ++page) {
    tables_[global_pool].push_back(path_[page]->global);
    tables_[sliding_pool].push_back(page < count - window_pages ? no_page : path_[page]->sliding);
  }
  pages.share({tables_[global_pool], tables_[sliding_pool]});
}

bool PrefixCache::evict(int pool) {
  return pool == global_pool ? evict_entry() : evict_sliding(filler_) || evict_sliding(anchored_);
}

std::size_t PrefixCache::bytes() const {
  return entries_.size() * allocator_.page_bytes(global_pool) +
         (anchored_.size() + filler_.size()) * allocator_.page_bytes(sliding_pool);
}

/// `path_` holds the entries of the pages before `page`.
const PrefixCache::Key& PrefixCache::key_of(std::span<const Token> tokens, int page) {
  const auto own = tokens.subspan(page * geometry_.page_tokens, geometry_.page_tokens);
  key_.first = page == 0 ? nullptr : path_[page - 1];
  key_.second.assign(own.begin(), own.end());
  return key_;
}

void PrefixCache::find_path(std::span<const Token> tokens) {
  path_.clear();
  for (int page = 0; page < std::ssize(tokens) / geometry_.page_tokens; ++page) {
    const auto found = entries_.find(key_of(tokens, page));
    if (found == entries_.end()) return;
    path_.push_back(&found->second);
  }
}

void PrefixCache::add_to_path(std::span<const Token> tokens, PageId global) {
  auto& [key, entry] = *entries_.try_emplace(key_of(tokens, static_cast<int>(path_.size()))).first;
  entry = {.key = &key, .global = global, .global_place = by_use_.insert(by_use_.end(), &entry)};
  allocator_.retain(global_pool, global);
  if (key.first != nullptr) ++key.first->followers;
  path_.push_back(&entry);
}

void PrefixCache::touch_path() {
  for (std::size_t page = path_.size(); page-- > 0;)
    by_use_.splice(by_use_.end(), by_use_, path_[page]->global_place);
}

/// A request that had to compute a cached page again has a copy, and one of the two is enough.
void PrefixCache::merge_global(Entry& entry, PageId page) {
  if (entry.global == page || allocator_.is_shared(global_pool, entry.global)) return;
  allocator_.retain(global_pool, page);
  allocator_.release(global_pool, std::exchange(entry.global, page));
}

/// A page of slack serves a request that departs a little before the anchor.
bool PrefixCache::is_anchored(int page, std::span<const int> anchors) const {
  const int reach = geometry_.pages_for(geometry_.window) + 1;
  return std::ranges::any_of(anchors, [&](int anchor) {
    const int end = anchor / geometry_.page_tokens;
    return page < end && page >= end - reach;
  });
}

/// An entry that has a sliding page already keeps that one.
void PrefixCache::keep_sliding(Entry& entry, PageId page, bool anchored) {
  Queue& queue = anchored || entry.sliding_queue == &anchored_ ? anchored_ : filler_;
  if (entry.sliding == no_page) {
    entry.sliding_place = queue.insert(queue.end(), &entry);
    entry.sliding = page;
    allocator_.retain(sliding_pool, page);
  } else {
    queue.splice(queue.end(), *entry.sliding_queue, entry.sliding_place);
  }
  entry.sliding_queue = &queue;
}

void PrefixCache::drop_sliding(Entry& entry) {
  if (entry.sliding == no_page) return;
  allocator_.release(sliding_pool, std::exchange(entry.sliding, no_page));
  std::exchange(entry.sliding_queue, nullptr)->erase(entry.sliding_place);
}

bool PrefixCache::evict_sliding(Queue& queue) {
  const auto idle = std::ranges::find_if(queue, [&](const Entry* entry) {
    return !allocator_.is_shared(sliding_pool, entry->sliding);
  });
  if (idle == queue.end()) return false;
  drop_sliding(**idle);
  return true;
}

bool PrefixCache::evict_entry() {
  const auto idle = std::ranges::find_if(by_use_, [&](const Entry* entry) {
    return entry->followers == 0 && !allocator_.is_shared(global_pool, entry->global);
  });
  if (idle == by_use_.end()) return false;
  Entry& entry = **idle;
  drop_sliding(entry);
  allocator_.release(global_pool, entry.global);
  if (entry.key->first != nullptr) --entry.key->first->followers;
  by_use_.erase(idle);
  entries_.erase(entries_.find(*entry.key));
  return true;
}

}  // namespace carat
