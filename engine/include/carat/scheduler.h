#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "carat/chat.h"
#include "carat/export.h"

namespace carat {

struct SchedulerOptions {
  /// The most bytes of KV cache, for running requests and the prefix cache together. It must be at
  /// least the memory plan's `cache`. 0 takes all spare memory if the cache is wholly on a GPU, and
  /// otherwise that minimum and a quarter of the spare memory.
  std::size_t cache = 0;
  /// The most requests that run at once. 0 takes as many as one batch has logits for.
  int parallel = 0;
  /// How many more requests may wait.
  int queue = 256;
  /// A folder in which the prefix cache also keeps prompts, so that they survive a restart.
  std::filesystem::path cache_dir = {};
  /// The most bytes in that folder. The prompts that were used longest ago make room.
  std::size_t cache_dir_size = std::size_t{8} << 30;
};

/// Options for a raw completion, which applies no chat template. The fields are as in ChatOptions.
struct CompletionOptions {
  Sampling sampling = {};
  std::optional<int> max_tokens = {};
  std::vector<std::string> stop = {};
  std::optional<int> logprobs = {};
  std::optional<int> draft = {};
  /// Asks for the log probabilities of the prompt's tokens, with up to 20 alternatives.
  std::optional<int> prompt_logprobs = {};
};

struct SchedulerStatus {
  int running = 0;
  int waiting = 0;

  std::size_t budget_bytes = 0;
  std::size_t used_bytes = 0;      ///< by all of the model's KV pages
  std::size_t reusable_bytes = 0;  ///< by those that are in the prefix cache

  // Totals since the start.
  std::uint64_t batches = 0;
  std::uint64_t computed_tokens = 0;  ///< prefill, decode and recomputation
  std::uint64_t cached_tokens = 0;
  std::uint64_t generated_tokens = 0;
  std::uint64_t drafted_tokens = 0;
  std::uint64_t accepted_tokens = 0;
  std::uint64_t preemptions = 0;  ///< times that a request gave up its pages for an older one
};

/// As many requests as the options allow are already running or waiting.
class CARAT_EXPORT QueueFull : public Error {
 public:
  using Error::Error;
};

/// An answer that is being generated, whether or not anybody waits for it. Destroying it stops the
/// work within one batch. One thread at a time may use it.
class CARAT_EXPORT Request {
 public:
  Request(Request&& other) noexcept;
  Request& operator=(Request&& other) noexcept;
  ~Request();

  /// Delivers the answer from its start, on the calling thread. It can be called once.
  Reply wait(const Chat::OnDelta& on_delta = {}, const Control& control = {});

 private:
  friend class Scheduler;
  struct CARAT_HIDDEN State;
  explicit Request(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

class SchedulerThread;

/// Answers many independent requests on a thread of its own, with continuous batching, chunked
/// prefill and the model's prefix cache. When the KV cache runs out, requests are preempted and
/// wait; none fails, unless chats or sequences hold all the pages. Copies share it, and any number
/// of threads may use it at once.
class CARAT_EXPORT Scheduler {
 public:
  explicit Scheduler(const Model& model, const SchedulerOptions& options = {});

  /// These queue a request and return at once. They throw Error for bad input, ContextFull and
  /// QueueFull.
  Request chat(std::span<const Message> history, const ChatOptions& options = {}) const;
  Request complete(std::span<const Token> prompt, const CompletionOptions& options = {}) const;

  SchedulerStatus status() const;

 private:
  std::shared_ptr<SchedulerThread> thread_;
};

}  // namespace carat
