#pragma once

#include <array>
#include <bit>

#include "kernels/backend.h"
#include "kernels/cpu/system.h"

namespace carat::kernels::cpu {

/// The memory behind one pool's pages. Slab i holds 2^i of them, so pages never move, the address
/// space stays within twice what is used, and only what is written is committed.
class PagePool {
 public:
  explicit PagePool(std::size_t page_bytes) : page_bytes_(page_bytes) {}

  /// Makes every page up to `last` addressable.
  void reserve(PageId last) {
    for (; slab_count_ <= slab_of(last); ++slab_count_)
      slabs_[slab_count_] = LazyMemory(page_bytes_ << slab_count_);
  }

  std::byte* page(PageId id) const {
    const int slab = slab_of(id);
    return slabs_[slab].data() + (id + 1U - (1U << slab)) * page_bytes_;
  }

 private:
  static int slab_of(PageId id) { return static_cast<int>(std::bit_width(id + 1U)) - 1; }

  std::size_t page_bytes_;
  std::array<LazyMemory, 32> slabs_;
  int slab_count_ = 0;
};

}  // namespace carat::kernels::cpu
