// Which KV pages are in use. The memory behind a page id belongs to the backend.
#pragma once

#include <array>
#include <cstddef>
#include <mutex>
#include <vector>

#include "kernels/backend.h"

namespace carat {

using kernels::PageId;

/// A backend never gives a page's memory back, so each pool is promised what one full sequence
/// needs and the pools compete only for the rest.
struct PageBudget {
  struct Pool {
    std::size_t page_bytes = 0;
    int promised_pages = 0;
  };
  std::array<Pool, kernels::max_pools> pools = {};
  std::size_t spare_bytes = 0;

  std::size_t promised_bytes() const;
};

/// Hands out reference-counted page ids, the lowest free one first. Safe to share between threads.
class PageAllocator {
 public:
  explicit PageAllocator(const PageBudget& budget);

  /// A page with one reference. Throws Error if the budget is spent.
  PageId allocate(int pool);
  void retain(int pool, PageId page);
  void release(int pool, PageId page) noexcept;

  int pages_in_use(int pool) const;

 private:
  struct Pool {
    PageBudget::Pool budget;
    std::vector<int> references;  ///< of every page ever handed out
    std::vector<PageId> free;     ///< a heap with the lowest id on top
  };

  PageId grow(Pool& pool);

  mutable std::mutex mutex_;
  std::array<Pool, kernels::max_pools> pools_;
  std::size_t spare_bytes_;
  std::size_t total_bytes_;
};

}  // namespace carat
