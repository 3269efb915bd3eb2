// Shares one backend between threads by combining: whoever finds it idle runs one batch of
// everything that is waiting. There is no background thread.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "engine/graph.h"
#include "kernels/backend.h"

namespace carat {

/// Consecutive tokens of one sequence, and where their results go.
struct Chunk {
  std::span<const std::int32_t> tokens;
  int position = 0;  ///< of the first token
  kernels::PageTables tables = {};
  int wanted = 0;  ///< how many of the last tokens have a result
  /// Either a row of logits for each wanted token, or the best candidates of the only one.
  std::span<float> logits = {};
  std::span<kernels::Candidate> candidates = {};

  int end() const { return position + static_cast<int>(tokens.size()); }
};

/// What is left of a batch.
struct Room {
  int rows = 0;
  int wanted = 0;
};

class Batcher {
 public:
  /// `graph` outlives the batcher.
  Batcher(const Graph& graph, std::unique_ptr<kernels::Backend> backend);

  std::pmr::memory_resource* host_memory() const { return backend_->host_memory(); }
  Room room() const { return {graph_.program.max_rows, graph_.program.max_wanted}; }
  std::string description() const { return description_; }

  /// Returns once the chunks are computed. Together they fit in `room()`, and either none asks for
  /// logits or none for candidates. True means that their logits are known to be finite.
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
  void deliver();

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

  // The leader's alone.
  std::vector<Request*> admitted_;
  std::vector<Chunk> chunks_;
  std::vector<kernels::Row> rows_;
  std::vector<kernels::PageTables> tables_;
};

}  // namespace carat
