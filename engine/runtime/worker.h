// The scheduler's thread, and all that passes between it and its callers. It samples for everybody
// and goes straight on to the next batch, so the device never waits for a caller.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "engine/runtime/schedule.h"

namespace carat {

class Worker {
 public:
  /// Throws if an option is out of range. `runtime` outlives it.
  Worker(Runtime& runtime, const SchedulerOptions& options);

  /// Throws QueueFull.
  void submit(std::shared_ptr<Job> job);

  /// Waits for a change to the job, and moves it into `report`. False if stopped first.
  bool await(Job& job, Report& report, const std::stop_token& stop);

  SchedulerStatus status() const;

 private:
  void work(const std::stop_token& stop);
  void post(Job& job);
  void wake_next();

  Schedule schedule_;
  int capacity_;

  mutable std::mutex mutex_;
  std::condition_variable_any job_came_;
  Schedule::Jobs arrivals_;
  int unfinished_ = 0;
  SchedulerStatus status_;
  std::vector<Job*> to_wake_;  ///< whose callers sleep, though they have news

  std::jthread thread_;  ///< last, so that it ends first
};

}  // namespace carat
