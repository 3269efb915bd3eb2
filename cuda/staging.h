// Describes a batch to the device in one copy:
//
//   | rows | the table rows of each Gather | the address of every page that a row sees |
#pragma once

#include <array>
#include <vector>

#include "cuda/pages.h"
#include "cuda/runtime.h"
#include "cuda/tasks.h"

namespace carat::cuda {

/// All that a plan depends on. Batches of one shape differ only in what is staged.
struct Shape {
  int entry = 0;  ///< the stage at which its pass begins
  int rows = 0;
  int num_outputs = 0;
  int candidates = 0;
  /// Whether rows mostly follow their neighbours in a sequence, as in a prompt.
  bool in_runs = false;
  /// Per pool, a coarse upper bound on the keys that any row spans.
  std::array<int, kernels::max_pools> keys{};

  int count(kernels::Rows which) const { return which == kernels::Rows::all ? rows : num_outputs; }
  bool operator==(const Shape&) const = default;
};

class Staging {
 public:
  explicit Staging(const kernels::Program& program);

  static std::size_t device_bytes(const kernels::Program& program);

  /// Starts the copy. The previous one must have completed.
  Shape upload(const kernels::Batch& batch, int entry, cudaStream_t stream);

  // Device addresses. They hold for every batch of a shape, until `rows` changes.
  const DeviceRow* rows() const { return reinterpret_cast<const DeviceRow*>(device_.get()); }
  const std::byte* table_rows(int step) const { return device_.get() + gather_offsets_[step]; }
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
  std::vector<std::size_t> gather_offsets_;   ///< by step
  std::size_t pages_offset_ = 0;

  std::vector<PagePool> pools_;
  std::vector<std::array<Reach, kernels::max_pools>> reaches_;  ///< by sequence
  std::vector<std::byte*> addresses_;

  std::size_t capacity_ = 0;
  PinnedMemory host_;
  DeviceMemory device_;
};

}  // namespace carat::cuda
