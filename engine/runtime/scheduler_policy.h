// Continuous batching with chunked prefill: which tokens of which sequences go into the next step.
#pragma once

#include <cstdint>
#include <exception>
#include <span>
#include <stop_token>
#include <vector>

#include "engine/runtime/generator.h"

namespace carat {

class SchedulerThread;

/// A sequence with work to do: an answer to generate, or fed tokens to compute.
struct Job {
  SequenceState* sequence = nullptr;
  Generator* generator = nullptr;  ///< null for a feed
  Generator::OnToken on_token = {};
  decltype(GenerateOptions::on_draft) on_draft = {};
  std::stop_token stop = {};
  /// For a feed, the tokens of the whole call. Its caller waits for all of them, so it is as short
  /// or as long as that.
  int feed_size = 0;
  /// For a Scheduler's request, which alone can be preempted: its Scheduler, and that Scheduler's
  /// budget of KV cache in bytes.
  const SchedulerThread* scheduler = nullptr;
  std::size_t kv_budget = 0;

  // The rest is set by the steps.
  std::uint64_t arrival = 0;     ///< counts from 1, in the order in which jobs first joined a step
  Chunk chunk = {};              ///< its part of the current step, which may be empty
  int num_computed = 0;          ///< tokens, in all of its steps
  int draft_length = 0;          ///< as planned for the current step
  bool awaits_on_draft = false;  ///< it sits out a step, for `on_draft` to run on its own thread
  bool is_preempted = false;     ///< it has lost its pages in the current step
  std::exception_ptr failure = {};

  bool is_done() const {
    return failure ||
           (generator ? generator->finish_reason().has_value() : sequence->num_pending() == 0);
  }

  /// Calls `work` unless the job has failed. An exception fails this job and no other.
  template <typename Work>
  void attempt(const Work& work) {
    try {
      if (!failure) work();
    } catch (...) {
      fail(std::current_exception());
    }
  }

  void fail(const std::exception_ptr& exception) {
    failure = exception;
    chunk = {};
  }
};

class SchedulerPolicy {
 public:
  explicit SchedulerPolicy(ModelRunner& runner) : runner_(runner) {}

  /// Gives each job its chunk for the next step, with KV pages, or preempts it, or lets it wait.
  void schedule(std::span<Job* const> jobs);

 private:
  void schedule_prefills(int rows);
  bool claim_next_page(Job& job);
  void reserve_pages(Job& job, std::span<Job* const> jobs);

  ModelRunner& runner_;

  // Kept between steps, so that a step allocates nothing.
  std::vector<Job*> prefills_;
  std::vector<Digest> pages_in_progress_;
};

}  // namespace carat
