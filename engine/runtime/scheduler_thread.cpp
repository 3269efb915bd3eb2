#include "engine/runtime/scheduler_thread.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <limits>
#include <utility>

#include "kernels/cpu/system.h"

namespace carat {
namespace {

constexpr int max_queue = 1 << 20;

int checked_queue(int queue) {
  if (queue >= 0 && queue <= max_queue) return queue;
  throw Error(fmt::format("queue: expected 0 to {}, found {}", max_queue, queue));
}

int checked_parallel(const ModelRunner& runner, int parallel) {
  const int max = runner.batch_budget().num_outputs;
  if (parallel >= 0 && parallel <= max) return parallel > 0 ? parallel : max;
  throw Error(
      fmt::format("parallel: expected 1 to {}, or 0 for the default, found {}", max, parallel));
}

std::size_t checked_cache_bytes(const ModelRunner& runner, std::size_t bytes) {
  const std::size_t min = runner.page_budget().reserved_bytes();
  const std::size_t max = runner.page_budget().total_bytes();
  // Main memory has other users, who would otherwise lose it to pages that nobody needs.
  if (bytes == 0) return runner.info().host_memory.cache > 0 ? min + (max - min) / 4 : max;
  if (bytes >= min) return std::min(bytes, max);
  throw Error(
      fmt::format("a cache of {} MiB cannot hold one context of {} tokens, which takes {} "
                  "MiB: give it more, or shorten the context",
                  bytes >> 20, runner.info().context, ((min - 1) >> 20) + 1));
}

}  // namespace

QueuedRequest::QueuedRequest(LoadedModel& model, std::span<const Token> prompt,
                             const ChatOptions& options, std::span<const Message> history,
                             std::optional<ReplyBuilder> finder)
    : sequence(model.runner(), /*caches_released_pages=*/true),
      generator(model, sequence, prompt, options, history),
      stop_finder(std::move(finder)),
      job{.sequence = &sequence, .generator = &generator, .stop = cancel.get_token()} {
  job.on_token = [this](const SampledToken& token) {
    new_tokens.push_back(token);
    return !stop_finder || stop_finder->push(token, {});
  };
}

std::shared_ptr<SchedulerThread> SchedulerThread::start(std::shared_ptr<LoadedModel> model,
                                                        const SchedulerOptions& options) {
  // In the child of a fork, the destructor would wait for threads that do not exist.
  return {new SchedulerThread(std::move(model), options), [](const SchedulerThread* thread) {
            if (!thread->is_forked_copy()) delete thread;
          }};
}

SchedulerThread::SchedulerThread(std::shared_ptr<LoadedModel> model,
                                 const SchedulerOptions& options)
    : model_(std::move(model)),
      parallel_(checked_parallel(model_->runner(), options.parallel)),
      capacity_(parallel_ + checked_queue(options.queue)),
      fork_depth_(kernels::cpu::fork_depth()),
      status_{.budget_bytes = checked_cache_bytes(model_->runner(), options.cache)},
      disk_cache_(options.cache_dir.empty()
                      ? nullptr
                      : std::make_unique<DiskCache>(*model_, options.cache_dir,
                                                    options.cache_dir_size, status_.budget_bytes)),
      thread_([this](const std::stop_token& stop) { work(stop); }) {}

bool SchedulerThread::is_forked_copy() const { return fork_depth_ != kernels::cpu::fork_depth(); }

void SchedulerThread::check_not_forked() const {
  if (is_forked_copy()) throw Error("a Scheduler does not survive fork(): create one in the child");
}

void SchedulerThread::submit(std::shared_ptr<QueuedRequest> request) {
  check_not_forked();
  const std::scoped_lock lock(mutex_);
  if (num_unfinished_ == capacity_)
    throw QueueFull(fmt::format("{} requests are already running or waiting", capacity_));
  request->number = num_submitted_++;
  request->job.scheduler = this;
  request->job.kv_budget = status_.budget_bytes;
  if (disk_cache_ && request->sequence.size() > block_tokens) {
    disk_cache_->load(request->sequence, request->job.stop, [this, request] {
      const std::scoped_lock on_reader_thread(mutex_);
      arrive(request);
    });
  } else {
    arrive(std::move(request));
  }
  ++num_unfinished_;
}

/// Hands a request to the thread. The caller holds the mutex.
void SchedulerThread::arrive(std::shared_ptr<QueuedRequest> request) {
  arrivals_.push_back(std::move(request));
  request_submitted_.notify_one();
}

bool SchedulerThread::await(QueuedRequest& request, RequestReport& report,
                            const std::stop_token& stop) {
  check_not_forked();
  const std::stop_callback interrupt(stop, [&] {
    const std::scoped_lock lock(mutex_);
    request.report_ready.notify_one();
  });
  std::unique_lock lock(mutex_);
  request.is_awaited = true;
  request.report_ready.wait(lock, [&] { return request.has_report || stop.stop_requested(); });
  request.is_awaited = false;
  std::erase(to_wake_, &request);
  wake_next_caller();
  wake_next_caller();

  if (stop.stop_requested()) return false;
  request.has_report = false;
  report.tokens.clear();
  std::swap(report, request.report);
  return true;
}

SchedulerStatus SchedulerThread::status() const {
  check_not_forked();
  const PrefixCache& cache = model_->runner().prefix_cache();
  const std::scoped_lock lock(mutex_, cache.mutex);
  SchedulerStatus status = status_;
  status.waiting = num_unfinished_ - status.running;
  status.used_bytes = cache.used_bytes();
  status.reusable_bytes = cache.published_bytes();
  return status;
}

void SchedulerThread::work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  const auto has_work = [&] { return !arrivals_.empty() || !requests_.empty(); };
  while (request_submitted_.wait(lock, stop, has_work)) {
    std::ranges::move(arrivals_, std::back_inserter(requests_));
    arrivals_.clear();

    lock.unlock();
    admit();
    const std::uint64_t batches_before = model_->runner().num_batches();
    model_->loop().step(jobs_);
    const std::uint64_t batches = model_->runner().num_batches() - batches_before;
    lock.lock();

    status_.batches += batches;
    record_starts_and_preemptions();
    post_reports();
  }
}

/// Chooses the requests of the next step. One that has started keeps its slot. The free slots go
/// to the oldest of the others and to the shortest, so that a short prompt does not queue behind
/// long ones which have yet to start.
void SchedulerThread::admit() {
  const bool is_any_running = std::ranges::any_of(admitted_, &QueuedRequest::has_started);
  if (!is_any_running) max_admitted_size_ = std::numeric_limits<int>::max();
  admitted_.clear();
  candidates_.clear();
  for (const auto& request : requests_) {
    if (request->cancel.stop_requested()) {
      request->sequence.release();  // now, as the others may need its pages in this step
    } else if (request->has_started) {
      admitted_.push_back(request.get());
    } else if (request->sequence.size() <= max_admitted_size_) {
      candidates_.push_back(request.get());
    }
  }

  const auto free_slots = std::min(parallel_ - std::ssize(admitted_), std::ssize(candidates_));
  oldest_candidate_ = candidates_.empty() ? nullptr : candidates_.front();
  if (free_slots > 0 && free_slots < std::ssize(candidates_)) {
    // The oldest's turn lasts one step, or it could block the only slot while it gets no rows.
    const int num_oldest = free_slots > 1 || std::exchange(is_oldests_turn_, false) ? 1 : 0;
    std::ranges::partial_sort(
        candidates_.begin() + num_oldest, candidates_.begin() + free_slots, candidates_.end(), {},
        [](const QueuedRequest* each) { return std::pair(each->sequence.size(), each->number); });
  }
  admitted_.insert(admitted_.end(), candidates_.begin(), candidates_.begin() + free_slots);

  // One that loses its slot before it starts must not keep the cached pages that it has taken.
  for (const auto& request : requests_) {
    const bool has_only_cached = !request->has_started && request->sequence.num_computed() > 0;
    if (has_only_cached && std::ranges::count(admitted_, request.get()) == 0)
      request->sequence.release();
  }
  jobs_.clear();
  for (QueuedRequest* request : admitted_) jobs_.push_back(&request->job);
}

/// Notes which of the admitted requests have started in the last step, and which were preempted.
void SchedulerThread::record_starts_and_preemptions() {
  std::erase_if(admitted_, [&](QueuedRequest* request) {
    if (std::exchange(request->job.is_preempted, false)) {
      // Until a request ends, there is room only for much shorter ones.
      max_admitted_size_ = std::min(max_admitted_size_, request->sequence.size() / 2);
      if (std::exchange(request->has_started, false)) ++status_.preemptions;
      return true;
    }
    const bool is_working = request->job.chunk.size() > 0 || request->sequence.media().is_active();
    if (is_working && !std::exchange(request->has_started, true))
      is_oldests_turn_ = !oldest_candidate_->has_started;
    return false;
  });
}

/// Reports on the requests that have advanced or ended. Those that have ended leave, without pages.
void SchedulerThread::post_reports() {
  std::erase_if(requests_, [&](const std::shared_ptr<QueuedRequest>& request) {
    const bool has_ended = request->job.is_done() || request->cancel.stop_requested();
    if (has_ended || request->job.chunk.size() > 0) post(*request, has_ended);
    if (!has_ended) return false;
    request->sequence.release();
    request->generator.drafter.reset();
    if (std::erase(admitted_, request.get()) > 0 || request->has_started)
      max_admitted_size_ = std::numeric_limits<int>::max();
    --num_unfinished_;
    return true;
  });
  status_.running = static_cast<int>(admitted_.size());
  wake_next_caller();
}

void SchedulerThread::post(QueuedRequest& request, bool has_ended) {
  const Statistics& now = request.generator.statistics();
  const Statistics before = std::exchange(request.counted, now);
  status_.computed_tokens += std::exchange(request.job.chunk, {}).size();
  status_.cached_tokens += now.cached_tokens - before.cached_tokens;
  status_.generated_tokens += now.generated_tokens - before.generated_tokens;
  status_.drafted_tokens += now.drafted_tokens - before.drafted_tokens;
  status_.accepted_tokens += now.accepted_tokens - before.accepted_tokens;

  // A prompt that is given up halfway is stored too, as far as it has got.
  const bool is_prefilled = has_ended || now.generated_tokens > 0;
  if (disk_cache_ && is_prefilled && !request.job.failure &&
      !std::exchange(request.is_stored, true)) {
    disk_cache_->store(request.sequence.tokens().first(now.prompt_tokens),
                       request.sequence.pages().checkpoints());
  }

  RequestReport& report = request.report;
  std::ranges::move(request.new_tokens, std::back_inserter(report.tokens));
  request.new_tokens.clear();
  report.num_computed = request.sequence.num_computed();
  report.statistics = now;
  report.failure = request.job.failure;
  if (has_ended) report.finish = request.generator.finish_reason().value_or(Finish::stopped);
  if (!std::exchange(request.has_report, true) && request.is_awaited) to_wake_.push_back(&request);
}

/// Waking 64 threads would keep the device idle for a tenth of a step. So this thread wakes one
/// caller, and each caller that wakes up first wakes two more.
void SchedulerThread::wake_next_caller() {
  if (to_wake_.empty()) return;
  to_wake_.back()->report_ready.notify_one();
  to_wake_.pop_back();
}

}  // namespace carat
