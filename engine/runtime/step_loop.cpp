#include "engine/runtime/step_loop.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "kernels/cpu/system.h"

namespace carat {
namespace {

// Threads that shared a step come back within the time it takes to wake, sample and print. If the
// first to return went ahead alone, they would settle into two alternating half batches.
constexpr std::chrono::microseconds straggler_patience(500);

/// Adding one to the exponent carries into the sign only for an infinity or a NaN. Unlike
/// std::isfinite in a loop that may leave early, this vectorises.
bool all_finite(std::span<const float> values) {
  constexpr std::uint32_t exponent = 0x7F800000;
  constexpr std::uint32_t exponent_one = 0x00800000;
  std::uint32_t carries = 0;
  for (const float value : values)
    carries |= (std::bit_cast<std::uint32_t>(value) & exponent) + exponent_one;
  return carries >> 31 == 0;
}

void check_finite(const Chunk& chunk) {
  const auto is_finite = [](kernels::TokenLogit best) { return all_finite({&best.logit, 1}); };
  if (all_finite(chunk.logits) && std::ranges::all_of(chunk.candidates, is_finite)) return;
  throw Error(fmt::format("the logits are not finite by position {}: the model file may be damaged",
                          chunk.end() - 1));
}

/// Reports on a feed or a prompt, if this step has computed any of it.
void report_progress(std::span<Job* const> jobs,
                     const decltype(Control::on_progress)& on_progress) {
  int before = 0;
  int added = 0;
  int pending = 0;
  for (const Job* job : jobs) {
    if (job->generator != nullptr && job->generator->statistics().generated_tokens > 0) return;
    before += job->num_computed;
    added += job->chunk.size();
    pending += job->sequence->num_pending();
  }
  if (added > 0) on_progress(before + added, before + pending);
}

/// Moves the job past its chunk, and samples if it is generating.
void postprocess(Job& job) {
  SequenceState& sequence = *job.sequence;
  if (job.awaits_on_draft) {
    job.on_draft(sequence.tokens(), sequence.draft());
    sequence.check_tokens(sequence.size(), sequence.draft());
  }
  if (job.chunk.size() == 0) return;
  if (!job.chunk.is_known_finite) check_finite(job.chunk);
  sequence.advance(job.chunk);
  job.num_computed += job.chunk.size();
  if (job.generator != nullptr) job.generator->sample(job.chunk, job.on_token, job.stop);
}

}  // namespace

StepLoop::StepLoop(ModelRunner& runner, ModelRunner& draft_runner, EncoderCache& encoder)
    : runner_(runner), draft_runner_(draft_runner), encoder_(encoder), policy_(runner) {
  // A step allocates nothing, unless it has more jobs than a batch has outputs.
  const int most_jobs = runner.batch_budget().num_outputs;
  for (std::vector<Job*>* list : {&jobs_, &next_jobs_, &drafting_}) list->reserve(most_jobs);
  chunks_.reserve(most_jobs);
}

void StepLoop::step(std::span<Job* const> jobs, const decltype(Control::on_progress)& on_progress) {
  run_shared_step(jobs);  // returns after schedule_and_run, on this thread or another
  if (on_progress) report_progress(jobs, on_progress);
  for (Job* job : jobs) job->attempt([&] { postprocess(*job); });
}

void StepLoop::schedule_and_run() noexcept {
  try {
    draft();
    policy_.schedule(jobs_);
    encoder_.encode_piece();
    run_chunks(runner_, jobs_);
  } catch (...) {
    // Only bad_alloc gets here. Any other error has failed a single job or a single batch.
    for (Job* job : jobs_) job->fail(std::current_exception());
  }
}

bool StepLoop::run(std::span<Job* const> jobs, const Control& control) {
  while (!std::ranges::all_of(jobs, &Job::is_done)) {
    if (control.stop.stop_requested()) return false;
    step(jobs, control.on_progress);
    for (const Job* job : jobs) {
      if (job->failure) std::rethrow_exception(job->failure);
    }
  }
  return true;
}

Generation StepLoop::generate(Job job, const Control& control) {
  job.stop = control.stop;
  job.sequence->pages().hold_checkpoint(job.sequence->size());
  run(std::array{&job}, control);
  return {job.generator->finish_reason().value_or(Finish::stopped), job.generator->statistics()};
}

/// Speculative decoding. The drafts grow by one token at a time, in batches that they share.
void StepLoop::draft() {
  drafting_.clear();
  for (Job* job : jobs_) {
    if (job->generator == nullptr || std::exchange(job->awaits_on_draft, false)) continue;
    job->attempt([&] {
      job->draft_length = job->generator->plan_draft(static_cast<int>(jobs_.size()));
      if (job->draft_length > 0) drafting_.push_back(job);
    });
  }

  while (!drafting_.empty()) {
    int rows = draft_runner_.batch_budget().rows;
    for (Job* job : drafting_) {
      job->attempt([&] { job->chunk = job->generator->drafter->next_chunk(rows); });
      rows -= job->chunk.size();
    }
    run_chunks(draft_runner_, drafting_);
    std::erase_if(drafting_, [](Job* job) {
      bool has_grown = false;
      job->attempt([&] { has_grown = job->generator->extend_draft(job->chunk); });
      if (has_grown && job->on_draft) job->awaits_on_draft = true;
      return !has_grown || std::ssize(job->sequence->draft()) == job->draft_length;
    });
  }
}

/// A backend's exception cannot be traced to one chunk, so it fails every job that has one.
void StepLoop::run_chunks(ModelRunner& runner, std::span<Job* const> jobs) {
  chunks_.clear();
  for (Job* job : jobs) chunks_.push_back(&job->chunk);
  try {
    runner.run(chunks_);
  } catch (...) {
    for (Job* job : jobs) {
      if (job->chunk.size() > 0) job->fail(std::current_exception());
    }
  }
}

void StepLoop::run_shared_step(std::span<Job* const> jobs) {
  std::unique_lock lock(mutex_);
  if (is_computing_ && computing_fork_depth_ != kernels::cpu::fork_depth())
    throw Error("another thread was using the model when the process forked: load it again");
  // Once a job is in the list, nothing may throw until its step has ended.
  next_jobs_.reserve(next_jobs_.size() + jobs.size());
  for (Job* job : jobs) {
    job->chunk = {};
    if (job->arrival == 0) job->arrival = ++num_arrivals_;
    if (!job->is_done()) next_jobs_.push_back(job);
  }
  const auto are_all_here = [&] { return next_threads_ >= expected_threads_; };
  ++next_threads_;
  if (are_all_here()) thread_joined_.notify_one();

  const std::uint64_t own_step = num_steps_begun_ + 1;
  step_ended_.wait(lock, [&] { return num_steps_ended_ >= own_step || !is_computing_; });
  if (num_steps_ended_ >= own_step) return;

  // No other thread is computing, so this one does.
  is_computing_ = true;
  computing_fork_depth_ = kernels::cpu::fork_depth();
  thread_joined_.wait_until(lock, expected_by_, are_all_here);
  ++num_steps_begun_;
  const int num_threads = std::exchange(next_threads_, 0);
  jobs_.swap(next_jobs_);
  next_jobs_.clear();

  lock.unlock();
  schedule_and_run();
  lock.lock();

  ++num_steps_ended_;
  is_computing_ = false;
  expected_threads_ = num_threads + next_threads_;
  expected_by_ = std::chrono::steady_clock::now() + straggler_patience;
  step_ended_.notify_all();
}

}  // namespace carat
