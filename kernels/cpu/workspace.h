// All the memory that running a program takes, reserved once and committed as it is touched.
#pragma once

#include <array>
#include <vector>

#include <bit>
#include "kernels/backend.h"
#include "kernels/cpu/kernels.h"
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

/// The matrices that an op multiplies by its input.
struct Factors {
  std::array<const Matrix*, max_fused_matrices> matrices{};
  int count = 0;

  explicit Factors(const Op& op);
  std::span<const Matrix* const> all() const { return std::span(matrices).first(count); }
};

/// Attention for up to this many rows also splits its keys among threads.
inline constexpr int max_split_rows = 2 * max_exact_rows;

/// Into how many parts. It depends on the model alone, so results do not depend on threads.
int key_parts(const Program& program, const Cache& cache);

/// The most rows that an expert multiplies at once: two bands, past which unpacking costs little.
inline constexpr int expert_group_rows = 96;

struct ExpertScratch {
  float* inputs;            ///< by row
  Assignment* assignments;  ///< by row
  ExpertGroup* groups;
  int* rows;       ///< by place
  float* hidden;   ///< by place
  float* results;  ///< by place
};

struct ThreadScratch {
  float* rows;          ///< prepared_together inputs, or two heads
  std::byte* operands;  ///< the prepared input of one row, or of an expert's group
  std::byte* panel;     ///< see MatMulTask
  float* factors;       ///< [max_rows][panel_rows] of a GeGLU's second matmul
  float* queries;       ///< [max_tile_queries][head_size]
  float* sums;          ///< as `queries`
  Half* tile;           ///< a tile of a Q8_0 cache, in f16
};

class Workspace {
 public:
  Workspace(const Program& program, const Kernels& kernels, int threads);

  /// The address space that a workspace takes, KV pages apart.
  static std::size_t bytes(const Program& program, const Kernels& kernels, int threads);

  float* row(Buffer buffer, int index) const {
    return slots_[buffer.slot] + index * stride(buffer) + buffer.offset;
  }
  std::size_t stride(Buffer buffer) const { return stride(program_.slots[buffer.slot]); }

  /// RoPE's cosines and sines for a row's position.
  float* cos_sin(int rope, int row) const {
    return cos_sin_[rope] + row * 2 * program_.ropes[rope].frequencies.size();
  }

  std::vector<ThreadScratch> threads;
  std::vector<PagePool> pools;
  ExpertScratch experts{};
  std::byte* operands = nullptr;     ///< the prepared input of several rows
  float* part_sums = nullptr;        ///< [parts][cache heads][rows][group][head_size]
  Softmax* part_softmax = nullptr;   ///< [parts][cache heads][rows][group]
  TokenLogit* candidates = nullptr;  ///< [max_outputs][max_candidates]

 private:
  explicit Workspace(const Program& program) : program_(program) {}

  /// A spare cache line a row, or the same column of every row would compete for one cache set.
  static std::size_t stride(const Slot& slot) { return slot.width + 16; }

  /// Points every member into `base`, which may be null, and returns the bytes taken.
  std::size_t lay_out(const Kernels& kernels, int thread_count, std::byte* base);

  const Program& program_;
  LazyMemory memory_;
  std::vector<float*> slots_;
  std::vector<float*> cos_sin_;
};

}  // namespace carat::kernels::cpu
