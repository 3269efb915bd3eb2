// Describes a batch to the device in one copy:
//
//   | rows | the table rows of each Gather | the address of every page that a row sees |
#pragma once

#include <array>
#include <cstdint>
#include <mutex>
#include <vector>

#include "cuda/runtime.h"
#include "cuda/tasks.h"
#include "kernels/backend.h"

namespace carat::cuda {

/// The memory behind one pool's pages. A page lies in a *frame* of device memory, and frames are
/// allocated a slab at a time as they come into use. If their number is limited, the least recently
/// used page is swapped out to the host.
class PagePool {
 public:
  PagePool(std::size_t page_bytes, int most_frames);

  /// Keeps the page from being swapped out during this batch. Call it for all of the batch's pages
  /// before any `address`.
  void pin(kernels::PageId page, std::uint64_t batch);
  std::byte* address(kernels::PageId id, cudaStream_t stream);

  /// Returns where the page lies now, on the device or the host, and swaps nothing for it. A new
  /// page for which no frame is left begins on the host.
  std::byte* locate(kernels::PageId id);

 private:
  struct Page {
    std::byte* frame = nullptr;
    std::uint64_t last_batch = 0;
    std::unique_ptr<std::byte[]> swapped = {};
  };

  bool has_unused_frame() const { return most_frames_ == 0 || num_frames_ < most_frames_; }
  std::byte* take_unused_frame();
  std::byte* take_frame(std::uint64_t batch, cudaStream_t stream);

  std::size_t page_bytes_;
  int most_frames_;  ///< 0 for no limit
  int slab_frames_;
  int num_frames_ = 0;
  std::vector<DeviceMemory> slabs_;
  std::vector<Page> pages_;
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
  Staging(const kernels::Program& program, int threads);

  static std::size_t device_bytes(const kernels::Program& program);

  /// The most memory that is allocated for KV pages before any page needs it.
  static std::size_t unused_slab_bytes(const kernels::Program& program);

  /// Starts the copy. The previous one must have completed.
  BatchShape upload(const kernels::Batch& batch, int entry, cudaStream_t stream);

  /// Calls `use` with the address of a KV page, on the device or the host, where it stays until
  /// `use` returns. Any thread may call this, but the next `upload` waits for it.
  void with_page(int pool, kernels::PageId page, const std::function<void(std::byte*)>& use);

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
  void list_pages(const kernels::Batch& batch, cudaStream_t stream);
  void copy_table_rows(const kernels::Batch& batch, int entry);

  const kernels::Program& program_;
  int threads_;
  std::vector<std::vector<int>> gather_ops_;  ///< of the pass that begins at each stage
  std::vector<std::size_t> gather_offsets_;   ///< by op
  std::size_t pages_offset_ = 0;

  std::mutex pages_mutex_;  ///< guards what the pools hold
  std::vector<PagePool> pools_;
  std::vector<std::array<Reach, kernels::max_pools>> reaches_;  ///< by sequence
  std::vector<std::byte*> addresses_;
  std::uint64_t num_batches_ = 0;

  std::size_t capacity_ = 0;
  StagingMemory host_;
  DeviceMemory device_;
};

}  // namespace carat::cuda
