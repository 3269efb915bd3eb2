#include "engine/runtime/worker.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>

namespace carat {
namespace {

constexpr int max_queue = 1 << 20;

int checked_queue(int queue) {
  if (queue >= 0 && queue <= max_queue) return queue;
  throw Error(fmt::format("queue: expected 0 to {}, found {}", max_queue, queue));
}

/// Leaves `from` without draws.
void pass_on(Report& from, Report& to) {
  std::ranges::move(from.draws, std::back_inserter(to.draws));
  from.draws.clear();
  to.computed = from.computed;
  to.statistics = from.statistics;
  to.finish = from.finish;
  to.failure = std::move(from.failure);
}

}  // namespace

Worker::Worker(Runtime& runtime, const SchedulerOptions& options)
    : schedule_(runtime, options),
      capacity_(schedule_.parallel() + checked_queue(options.queue)),
      status_(schedule_.status()),
      thread_([this](const std::stop_token& stop) { work(stop); }) {}

void Worker::submit(std::shared_ptr<Job> job) {
  const std::scoped_lock lock(mutex_);
  if (unfinished_ == capacity_)
    throw QueueFull(fmt::format("{} requests are already running or waiting", capacity_));
  arrivals_.push_back(std::move(job));
  ++unfinished_;
  job_came_.notify_one();
}

bool Worker::await(Job& job, Report& report, const std::stop_token& stop) {
  const std::stop_callback interrupt(stop, [&] {
    const std::scoped_lock lock(mutex_);
    job.news_came.notify_one();
  });
  std::unique_lock lock(mutex_);
  job.is_awaited = true;
  job.news_came.wait(lock, [&] { return job.has_news || stop.stop_requested(); });
  job.is_awaited = false;
  std::erase(to_wake_, &job);
  wake_next();
  wake_next();

  if (stop.stop_requested()) return false;
  job.has_news = false;
  pass_on(job.posted, report);
  return true;
}

SchedulerStatus Worker::status() const {
  const std::scoped_lock lock(mutex_);
  SchedulerStatus status = status_;
  status.waiting = unfinished_ - status.running;
  return status;
}

void Worker::work(const std::stop_token& stop) {
  Schedule::Jobs changed;
  while (!stop.stop_requested()) {
    {
      std::unique_lock lock(mutex_);
      for (const auto& job : changed) post(*job);
      changed.clear();
      status_ = schedule_.status();
      wake_next();

      if (schedule_.is_idle()) job_came_.wait(lock, stop, [&] { return !arrivals_.empty(); });
      for (auto& job : arrivals_) schedule_.add(std::move(job));
      arrivals_.clear();
    }
    schedule_.step(changed);
  }
}

void Worker::post(Job& job) {
  if (job.report.is_final()) --unfinished_;
  pass_on(job.report, job.posted);
  if (!std::exchange(job.has_news, true) && job.is_awaited) to_wake_.push_back(&job);
}

/// Waking 64 threads would keep the device idle for a tenth of a step. So the worker wakes one,
/// and each that wakes, before it does anything else, wakes two more.
void Worker::wake_next() {
  if (to_wake_.empty()) return;
  to_wake_.back()->news_came.notify_one();
  to_wake_.pop_back();
}

}  // namespace carat
