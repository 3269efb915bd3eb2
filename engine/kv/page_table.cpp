#include "engine/kv/page_table.h"

#include <algorithm>
#include <utility>

namespace carat {

using kernels::no_page;

int PageGeometry::most_pages(int pool, int batch) const {
  if (pool == global_pool) return pages_for(context);
  // A run of tokens that starts inside a page touches one page more; the slack is another.
  const auto pages_behind = [&](int tokens) { return pages_for(tokens) + 2; };
  return std::min(pages_for(context), pages_behind(window + batch) + pins * pages_behind(window));
}

PageTable::PageTable(PageAllocator& allocator, const PageGeometry& geometry)
    : allocator_(allocator), geometry_(geometry) {
  for (std::vector<PageId>& table : tables_) table.reserve(geometry.pages_for(geometry.context));
  pins_.reserve(geometry.pins + 1);
}

PageTable::~PageTable() { drop_pages_from(0); }

void PageTable::reserve(int end) {
  const auto pages_before = static_cast<int>(tables_[global_pool].size());
  try {
    for (const int pool : {global_pool, sliding_pool}) {
      while (std::ssize(tables_[pool]) < geometry_.pages_for(end))
        tables_[pool].push_back(allocator_.allocate(pool));
    }
  } catch (...) {
    drop_pages_from(pages_before);
    throw;
  }
}

std::optional<int> PageTable::try_reserve(int end, std::size_t ceiling) {
  for (const int pool : {global_pool, sliding_pool}) {
    while (std::ssize(tables_[pool]) < geometry_.pages_for(end)) {
      const PageId page = allocator_.try_allocate(pool, ceiling);
      if (page == no_page) return pool;
      tables_[pool].push_back(page);
    }
  }
  return {};
}

void PageTable::share(kernels::PageTables tables) {
  drop_pages_from(0);
  for (const int pool : {global_pool, sliding_pool}) {
    tables_[pool].assign(tables[pool].begin(), tables[pool].end());
    for (const PageId page : tables[pool]) {
      if (page != no_page) allocator_.retain(pool, page);
    }
  }
  size_ = static_cast<int>(tables[global_pool].size()) * geometry_.page_tokens;
}

void PageTable::advance(int end) { reclaim_from(first_kept_page(std::exchange(size_, end))); }

void PageTable::pin(int position) {
  // The new pin's page of slack serves any pin just before it.
  std::erase_if(pins_, [&](int pin) { return pin >= position - geometry_.page_tokens; });
  pins_.push_back(position);
  if (std::ssize(pins_) > geometry_.pins) pins_.erase(pins_.begin());
  reclaim_from(0);
}

void PageTable::rewind(int limit) noexcept {
  for (int& pin : pins_) pin = std::min(pin, limit);
  size_ = best_resume_point(std::min(limit, size_));
  drop_pages_from(geometry_.pages_for(size_));
  reclaim_from(0);
}

int PageTable::first_kept_page(int anchor) const {
  return std::max(anchor - geometry_.window - geometry_.page_tokens, 0) / geometry_.page_tokens;
}

bool PageTable::is_pinned(int page) const {
  return std::ranges::any_of(pins_, [&](int pin) {
    return page >= first_kept_page(pin) && page < geometry_.pages_for(pin);
  });
}

int PageTable::best_resume_point(int limit) const {
  int point = limit;
  const auto window_start = [&] { return std::max(point - geometry_.window, 0); };
  for (int page = geometry_.pages_for(point) - 1; page >= window_start() / geometry_.page_tokens;
       --page) {
    if (tables_[sliding_pool][page] == no_page) point = page * geometry_.page_tokens;
  }
  return point;
}

void PageTable::reclaim_from(int first_page) noexcept {
  std::vector<PageId>& table = tables_[sliding_pool];
  for (int page = first_page; page < first_kept_page(size_); ++page) {
    if (table[page] != no_page && !is_pinned(page))
      allocator_.release(sliding_pool, std::exchange(table[page], no_page));
  }
}

void PageTable::drop_pages_from(int first_page) noexcept {
  for (const int pool : {global_pool, sliding_pool}) {
    for (std::vector<PageId>& table = tables_[pool]; std::ssize(table) > first_page;
         table.pop_back()) {
      if (table.back() != no_page) allocator_.release(pool, table.back());
    }
  }
}

}  // namespace carat
