// A Scheduler's thread: the queue of requests, their admission to the step loop, and the reports
// that go back to their callers. It goes straight on to the next step, so that the device never
// waits for a caller.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <thread>
#include <vector>

#include "carat/scheduler.h"
#include "engine/runtime/disk_cache.h"

namespace carat {

/// What has become of a request.
struct RequestReport {
  std::vector<SampledToken> tokens;  ///< since the last report
  int num_computed = 0;              ///< how many of its tokens are in the KV cache
  Statistics statistics;
  std::optional<Finish> finish;
  std::exception_ptr failure;
};

/// A request, as the Scheduler's thread and the caller's share it.
struct QueuedRequest {
  /// The arguments are Generator's. If there are stop strings, `stop_finder` looks for them.
  QueuedRequest(LoadedModel& model, std::span<const Token> prompt, const ChatOptions& options,
                std::span<const Message> history, std::optional<ReplyBuilder> stop_finder);

  std::stop_source cancel;

  // These belong to the Scheduler's thread once the request is queued.
  SequenceState sequence;
  Generator generator;
  std::optional<ReplyBuilder> stop_finder;
  Job job;
  std::vector<SampledToken> new_tokens;
  Statistics counted;        ///< what the Scheduler's totals include
  std::uint64_t number = 0;  ///< its place in the order of submission
  bool has_started = false;  ///< it has had rows or the encoder since it was queued or preempted
  bool is_stored = false;    ///< its prompt has been given to the disk cache

  // These are guarded by the SchedulerThread's mutex.
  RequestReport report;
  bool has_report = false;
  bool is_awaited = false;
  std::condition_variable report_ready;
};

/// Any thread may call its functions.
class SchedulerThread {
 public:
  /// Throws if an option is out of range.
  static std::shared_ptr<SchedulerThread> start(std::shared_ptr<LoadedModel> model,
                                                const SchedulerOptions& options);

  LoadedModel& model() const { return *model_; }

  /// Throws QueueFull.
  void submit(std::shared_ptr<QueuedRequest> request);

  /// Waits for a report on a request and moves it into `report`. Returns false if it was stopped
  /// first.
  bool await(QueuedRequest& request, RequestReport& report, const std::stop_token& stop);

  SchedulerStatus status() const;

 private:
  SchedulerThread(std::shared_ptr<LoadedModel> model, const SchedulerOptions& options);

  bool is_forked_copy() const;
  void check_not_forked() const;
  void arrive(std::shared_ptr<QueuedRequest> request);
  void work(const std::stop_token& stop);
  void admit();
  void record_starts_and_preemptions();
  void post_reports();
  void post(QueuedRequest& request, bool has_ended);
  void wake_next_caller();

  std::shared_ptr<LoadedModel> model_;
  int parallel_;
  int capacity_;
  int fork_depth_;

  // These belong to the thread.
  std::vector<std::shared_ptr<QueuedRequest>> requests_;  ///< oldest first
  std::vector<QueuedRequest*> admitted_;
  std::vector<QueuedRequest*> candidates_;  ///< for the free slots
  QueuedRequest* oldest_candidate_ = nullptr;
  std::vector<Job*> jobs_;
  int max_admitted_size_ = 0;    ///< in tokens; it drops when pages run out
  bool is_oldests_turn_ = true;  ///< to take a single free slot, rather than the shortest's

  mutable std::mutex mutex_;  ///< guards the rest
  std::condition_variable_any request_submitted_;
  std::vector<std::shared_ptr<QueuedRequest>> arrivals_;
  std::uint64_t num_submitted_ = 0;
  int num_unfinished_ = 0;
  SchedulerStatus status_;
  std::vector<QueuedRequest*> to_wake_;  ///< whose callers are asleep, though they have a report

  std::unique_ptr<DiskCache> disk_cache_;  ///< null without a folder
  std::jthread thread_;                    ///< last, so that it ends first
};

}  // namespace carat
