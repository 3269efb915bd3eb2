// The disk cache: a second level of a model's prefix cache, which survives a restart.
//
// It moves published pages between the prefix cache and a folder, on two threads of its own. Each
// holds one page at a time and never the step loop, so decoding waits for no disk and loses no
// memory to it.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <thread>
#include <vector>

#include "engine/kv/cache_folder.h"
#include "engine/runtime/loaded_model.h"

namespace carat {

/// A thread that runs tasks in order. It finishes them all before it is destroyed.
class TaskThread {
 public:
  void post(std::function<void()> task);
  std::size_t backlog() const;

 private:
  void work(const std::stop_token& stop);

  mutable std::mutex mutex_;
  std::condition_variable_any task_posted_;
  std::deque<std::function<void()>> tasks_;
  std::jthread thread_{[this](const std::stop_token& stop) { work(stop); }};
};

/// Any thread may call its functions, which return at once. A failure only gives a notice.
class DiskCache {
 public:
  /// Throws Error if the folder cannot be used. Pages are taken within `memory_bytes`.
  DiskCache(LoadedModel& model, const std::filesystem::path& folder, std::uint64_t budget,
            std::size_t memory_bytes);

  /// Brings the longest prefix of the sequence that is on disk into the prefix cache, unless it is
  /// stopped first, and then calls `on_done`. Until then, nobody else may use the sequence.
  void load(SequenceState& sequence, const std::stop_token& stop, std::function<void()> on_done);

  /// Writes what the prefix cache has of a prompt and the folder lacks, up to each checkpoint.
  void store(std::span<const Token> prompt, std::vector<int> checkpoints);

 private:
  class Prompt;

  enum class Outcome { done, memory_full, file_lost };

  void notify(const std::exception& error, std::string_view consequence) const noexcept;
  Outcome load_now(SequenceState& sequence, const std::stop_token& stop);
  Outcome load_page(int pool, const Digest& digest, std::optional<SessionReader>& reader);
  void store_now(std::span<const Token> tokens, std::vector<int> checkpoints);

  LoadedModel& model_;
  PageLimits limits_;
  CacheFolder folder_;
  bool has_write_failed_ = false;  ///< belongs to the writer, which says so only once in a row
  TaskThread writer_;
  TaskThread reader_;
};

}  // namespace carat
