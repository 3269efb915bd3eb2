// A model on its devices: the backend, the KV cache, and the packing of chunks into batches.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/memory/placement.h"
#include "engine/model/chunk.h"
#include "engine/sampling/speculative/drafter.h"

namespace carat {

/// How many rows a batch has room for, and how many of them may have outputs.
struct BatchBudget {
  int rows = 0;
  int num_outputs = 0;
};

/// One thread at a time may call `run` and `costs`. The rest is safe on any thread.
class ModelRunner {
 public:
  explicit ModelRunner(PlacementOption placement);

  const ModelInfo& info() const { return placement_.info; }
  const PageGeometry& geometry() const { return placement_.geometry; }
  const PageBudget& page_budget() const { return placement_.budget; }
  BatchBudget batch_budget() const { return {graph().batch, graph().program.max_outputs}; }
  int vocabulary_size() const { return graph().passes.front().logits.width; }
  int width() const { return graph().passes.front().hidden.width; }
  const std::string& description() const { return description_; }
  std::pmr::memory_resource* host_memory() const { return backend_->host_memory(); }
  PrefixCache& prefix_cache() { return prefix_cache_; }

  /// Runs the forward pass on chunks of one Pass, in as few batches as it can, and fills in their
  /// outputs. Each chunk fits in a batch, unless it is an image that cannot be split.
  void run(std::span<Chunk* const> chunks);

  kernels::Format cache_format() const { return graph().program.caches.front().format; }

  /// The size of one token's keys and values in all the layers of a pool.
  std::uint32_t token_bytes(int pool) const {
    return graph().program.page_bytes(pool) / geometry().page_tokens;
  }

  /// These copy as many tokens of a KV page, from its `first` on, as `rows` holds. That is a
  /// kernels::CacheSlice for each of the pool's layers in turn. The caller holds the page.
  void read_page(int pool, PageId id, int first, std::span<std::byte> rows);
  void write_page(int pool, PageId id, int first, std::span<const std::byte> rows);

  const StepCosts& costs(Pass pass) const { return costs_[static_cast<int>(pass)]; }

  /// How many batches of Pass::model have run.
  std::uint64_t num_batches() const { return num_batches_; }

 private:
  const Graph& graph() const { return placement_.graph; }
  const Ports& ports() const { return graph().passes[static_cast<int>(chunks_.front()->pass)]; }
  /// How many sliding-window pages the GPU holds if it swaps the others to the host, or else 0.
  int device_pages() const { return graph().program.pools[sliding_pool].device_pages; }
  int sliding_pages(const Chunk& chunk) const;
  void run_batch();
  kernels::Batch assemble_batch();
  void add_rows(int sequence, int first, int end);
  void read_outputs(int num_outputs);

  PlacementOption placement_;
  PrefixCache prefix_cache_;
  std::unique_ptr<kernels::Backend> backend_;
  std::string description_;
  std::array<StepCosts, 2> costs_;  ///< by Pass
  std::atomic<std::uint64_t> num_batches_ = 0;

  // The current batch. The vectors are kept, so that a decode step allocates nothing.
  std::vector<Chunk*> chunks_;
  std::vector<kernels::Row> rows_;
  std::vector<kernels::PageTables> tables_;
  std::pmr::vector<float> hidden_;
};

}  // namespace carat
