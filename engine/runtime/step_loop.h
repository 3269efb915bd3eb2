// The one generation loop of a model. A Chat or a Sequence runs it on its caller's thread, and a
// Scheduler on a thread of its own.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <span>
#include <vector>

#include "engine/multimodal/encoder_cache.h"
#include "engine/runtime/scheduler_policy.h"

namespace carat {

/// Any number of threads may use it at once, each with jobs of its own. Jobs that arrive together
/// share a step, which one of their threads computes for all. Sampling and callbacks stay on each
/// job's own thread.
class StepLoop {
 public:
  /// `draft_runner` runs the drafters' chunks. All three outlive the loop.
  StepLoop(ModelRunner& runner, ModelRunner& draft_runner, EncoderCache& encoder);

  /// Takes the jobs that are not done one step further: schedule, run, postprocess. A job that
  /// fails keeps its exception. Only what `on_progress` throws passes through.
  void step(std::span<Job* const> jobs, const decltype(Control::on_progress)& on_progress = {});

  /// Steps until the jobs are done, and throws if one fails. Returns false if it was stopped first.
  bool run(std::span<Job* const> jobs, const Control& control);

  /// Runs one job that has a generator to the end of its answer.
  Generation generate(Job job, const Control& control);

 private:
  void run_shared_step(std::span<Job* const> jobs);
  void schedule_and_run() noexcept;
  void draft();
  void run_chunks(ModelRunner& runner, std::span<Job* const> jobs);

  ModelRunner& runner_;
  ModelRunner& draft_runner_;
  EncoderCache& encoder_;

  // These belong to the thread that is computing a step.
  SchedulerPolicy policy_;
  std::vector<Job*> jobs_;
  std::vector<Job*> drafting_;
  std::vector<Chunk*> chunks_;

  std::mutex mutex_;  ///< guards the rest
  std::condition_variable thread_joined_;
  std::condition_variable step_ended_;
  std::vector<Job*> next_jobs_;
  int next_threads_ = 0;      ///< that have joined the next step
  int expected_threads_ = 0;  ///< that the next step waits for, until `expected_by_`
  std::chrono::steady_clock::time_point expected_by_;
  bool is_computing_ = false;
  int computing_fork_depth_ = 0;  ///< of the process whose thread is computing
  std::uint64_t num_steps_begun_ = 0;
  std::uint64_t num_steps_ended_ = 0;
  std::uint64_t num_arrivals_ = 0;
};

}  // namespace carat
