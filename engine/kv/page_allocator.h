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
  /// The same, but gives `no_page` instead, as it does if the pools would outgrow `ceiling` bytes.
  PageId try_allocate(int pool, std::size_t ceiling);
  void retain(int pool, PageId page);
  void release(int pool, PageId page) noexcept;

  bool is_shared(int pool, PageId page) const;
  int pages_in_use(int pool) const;

  std::size_t page_bytes(int pool) const { return pools_[pool].budget.page_bytes; }
  std::size_t promised_bytes() const { return promised_bytes_; }
  std::size_t total_bytes() const { return total_bytes_; }

 private:
  struct Pool {
    PageBudget::Pool budget;
    std::vector<int> references;  ///< of every page ever handed out
    std::vector<PageId> free;     ///< a heap with the lowest id on top
  };

  PageId grow(Pool& pool, std::size_t ceiling);

  mutable std::mutex mutex_;
  std::array<Pool, kernels::max_pools> pools_;
  std::size_t promised_bytes_;
  std::size_t total_bytes_;
  std::size_t claimed_bytes_;  ///< what was promised, and the spare memory taken since
};

}  // namespace carat
