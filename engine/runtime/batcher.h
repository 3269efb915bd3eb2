// Shares one backend between threads by combining: whoever finds it idle runs one batch of
// everything that is waiting. There is no background thread.
#pragma once

#include <array>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "engine/model/gemma4.h"
#include "engine/runtime/step_costs.h"
#include "kernels/backend.h"

namespace carat {

/// Consecutive tokens of one sequence, and where their results go.
struct Chunk {
  std::span<const std::int32_t> tokens;
  int position = 0;  ///< of the first token
  kernels::PageTables tables = {};
  int num_outputs = 0;  ///< how many of the last tokens have a result
  /// For each wanted token, either a row of logits or the same number of best candidates.
  std::span<float> logits = {};
  std::span<kernels::TokenLogit> candidates = {};
  std::span<float> hidden = {};  ///< if not empty, gets a row of Ports::hidden for each

  Pass pass = Pass::model;
  /// Rows of Ports::vectors, for the tokens from `first_vector` on: all wanted ones, or none.
  std::span<const float> vectors = {};
  int first_vector = 0;

  int end() const { return position + static_cast<int>(tokens.size()); }
};

/// What is left of a batch.
struct Room {
  int rows = 0;
  int num_outputs = 0;

  void take(const Chunk& chunk) {
    rows -= static_cast<int>(chunk.tokens.size());
    num_outputs -= chunk.num_outputs;
  }
};

class Batcher {
 public:
  /// `graph` outlives the batcher.
  Batcher(const Graph& graph, std::unique_ptr<kernels::Backend> backend);

  std::pmr::memory_resource* host_memory() const { return backend_->host_memory(); }
  Room room() const { return {graph_.batch, graph_.program.max_outputs}; }
  std::string description() const { return description_; }
  StepCosts costs(Pass pass);

  /// Returns once the chunks are computed. They are of one pass, either none asks for logits or
  /// none for candidates, and together they fit in `room()` unless they are an image that must go
  /// whole. True means that their logits are known to be finite.
  bool compute(std::span<const Chunk> chunks);

 private:
  using Clock = std::chrono::steady_clock;

  struct Request {
    std::span<const Chunk> chunks;
    bool done = false;
    bool known_finite = false;
    std::exception_ptr failure = {};
  };

  void lead(std::unique_lock<std::mutex>& lock);
  void admit();
  void run();
  kernels::Batch assemble();
  void add_rows(int sequence, int first, int end);
  void deliver(int num_outputs);
  const Ports& ports() const { return graph_.passes[static_cast<int>(chunks_.front().pass)]; }

  const Graph& graph_;
  std::unique_ptr<kernels::Backend> backend_;
  std::string description_;

  std::mutex mutex_;
  std::condition_variable arrived_;
  std::condition_variable finished_;
  std::vector<Request*> waiting_;  ///< oldest first
  bool has_leader_ = false;
  std::size_t expected_requests_ = 0;
  Clock::time_point expected_by_;
  std::array<StepCosts, 2> costs_;  ///< by pass

  // The leader's alone.
  std::vector<Request*> admitted_;
  std::vector<Chunk> chunks_;
  std::vector<kernels::Row> rows_;
  std::vector<kernels::PageTables> tables_;
  std::pmr::vector<float> hidden_;
};

}  // namespace carat
