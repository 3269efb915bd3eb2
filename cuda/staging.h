// Describes a batch to the device in one copy:
//
//   | rows | the table rows of each Gather | the address of every page that a row sees |
#pragma once

#include <array>
#include <vector>

#include <algorithm>
#include "cuda/runtime.h"
#include "cuda/tasks.h"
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

/// All that a plan depends on. Batches of one shape differ only in what is staged.
struct BatchShape {
  int entry = 0;  ///< the stage at which its pass begins
  int rows = 0;
  int num_outputs = 0;
  int candidates = 0;
  /// Whether rows mostly follow their neighbours in a sequence, as in prefill.
  bool in_runs = false;
  /// Per pool, a coarse upper bound on the keys that any row spans.
  std::array<int, kernels::max_pools> keys{};

  int count(kernels::Rows which) const { return which == kernels::Rows::all ? rows : num_outputs; }
  bool operator==(const BatchShape&) const = default;
};

class Staging {
 public:
  explicit Staging(const kernels::Program& program);

  static std::size_t device_bytes(const kernels::Program& program);

  /// Starts the copy. The previous one must have completed.
  BatchShape upload(const kernels::Batch& batch, int entry, cudaStream_t stream);

  // Device addresses. They hold for every batch of a shape, until `rows` changes.
  const DeviceRow* rows() const { return reinterpret_cast<const DeviceRow*>(device_.get()); }
  const std::byte* table_rows(int op) const { return device_.get() + gather_offsets_[op]; }
  std::byte* const* pages() const {
    return reinterpret_cast<std::byte* const*>(device_.get() + pages_offset_);
  }

 private:
  struct Reach {
    int first_page;
    int last_page;
    int table;
  };

  void reserve(std::size_t bytes);
  void list_pages(const kernels::Batch& batch);
  void copy_table_rows(const kernels::Batch& batch, int entry);

  const kernels::Program& program_;
  std::vector<std::vector<int>> gather_ops_;  ///< of the pass that begins at each stage
  std::vector<std::size_t> gather_offsets_;   ///< by op
  std::size_t pages_offset_ = 0;

  std::vector<PagePool> pools_;
  std::vector<std::array<Reach, kernels::max_pools>> reaches_;  ///< by sequence
  std::vector<std::byte*> addresses_;

  std::size_t capacity_ = 0;
  PinnedMemory host_;
  DeviceMemory device_;
};

}  // namespace carat::cuda
