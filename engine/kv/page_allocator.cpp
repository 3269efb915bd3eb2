#include "engine/kv/page_allocator.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "carat/error.h"

namespace carat {

std::size_t PageBudget::promised_bytes() const {
  std::size_t bytes = 0;
  for (const Pool& pool : pools) bytes += pool.page_bytes * pool.promised_pages;
  return bytes;
}

PageAllocator::PageAllocator(const PageBudget& budget)
    : promised_bytes_(budget.promised_bytes()),
      total_bytes_(promised_bytes_ + budget.spare_bytes),
      claimed_bytes_(promised_bytes_) {
  for (std::size_t i = 0; i < pools_.size(); ++i) {
    pools_[i].budget = budget.pools[i];
    pools_[i].references.reserve(budget.pools[i].promised_pages);
    pools_[i].free.reserve(budget.pools[i].promised_pages);
  }
}

PageId PageAllocator::allocate(int pool) {
  if (const PageId page = try_allocate(pool, total_bytes_); page != kernels::no_page) return page;
  throw Error(fmt::format("the {} MiB of KV cache are all in use: end or shorten a sequence",
                          total_bytes_ >> 20));
}

PageId PageAllocator::try_allocate(int pool, std::size_t ceiling) {
  const std::scoped_lock lock(mutex_);
  Pool& from = pools_[pool];
  if (from.free.empty()) return grow(from, std::min(ceiling, total_bytes_));
  std::ranges::pop_heap(from.free, std::greater());
  const PageId page = from.free.back();
  from.free.pop_back();
  from.references[page] = 1;
  return page;
}

PageId PageAllocator::grow(Pool& pool, std::size_t ceiling) {
  const auto page = static_cast<PageId>(pool.references.size());
  const std::size_t cost = page < pool.budget.promised_pages ? 0 : pool.budget.page_bytes;
  if (cost > 0 && claimed_bytes_ + cost > ceiling) return kernels::no_page;
  pool.references.push_back(1);
  pool.free.reserve(pool.references.capacity());  // so that release never allocates
  claimed_bytes_ += cost;
  return page;
}

void PageAllocator::retain(int pool, PageId page) {
  const std::scoped_lock lock(mutex_);
  ++pools_[pool].references[page];
}

void PageAllocator::release(int pool, PageId page) noexcept {
  const std::scoped_lock lock(mutex_);
  Pool& to = pools_[pool];
  if (--to.references[page] > 0) return;
  to.free.push_back(page);
  std::ranges::push_heap(to.free, std::greater());
}

bool PageAllocator::is_shared(int pool, PageId page) const {
  const std::scoped_lock lock(mutex_);
  return pools_[pool].references[page] > 1;
}

int PageAllocator::pages_in_use(int pool) const {
  const std::scoped_lock lock(mutex_);
  return static_cast<int>(pools_[pool].references.size() - pools_[pool].free.size());
}

}  // namespace carat
