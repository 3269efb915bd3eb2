#pragma once

#include <algorithm>
#include <vector>

#include "cuda/runtime.h"
#include "kernels/backend.h"

namespace carat::cuda {

/// The memory behind one pool's pages, allocated a slab at a time as they come into use.
class PagePool {
 public:
  explicit PagePool(std::size_t page_bytes)
      : page_bytes_(page_bytes),
        slab_pages_(std::max<std::size_t>(1, slab_bytes / std::max<std::size_t>(1, page_bytes))) {}

  std::byte* address(kernels::PageId page) {
    if (page_bytes_ == 0) return nullptr;  // the pool's caches are all on another device
    const std::size_t slab = page / slab_pages_;
    if (slab >= slabs_.size()) slabs_.resize(slab + 1);
    if (!slabs_[slab]) slabs_[slab] = allocate_device(slab_pages_ * page_bytes_, "the KV cache");
    return slabs_[slab].get() + page % slab_pages_ * page_bytes_;
  }

 private:
  /// The driver rounds allocations up to 2 MiB. Pages of Gemma 4 tend to divide this evenly.
  static constexpr std::size_t slab_bytes = 6 << 20;

  std::size_t page_bytes_;
  std::size_t slab_pages_;
  std::vector<DeviceMemory> slabs_;
};

}  // namespace carat::cuda
