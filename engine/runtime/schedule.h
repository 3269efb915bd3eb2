// Which jobs run, and with how many rows of each batch. It belongs to one thread.
#pragma once

#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "engine/kv/prefix_cache.h"
#include "engine/runtime/job.h"

namespace carat {

class Schedule {
 public:
  using Jobs = std::vector<std::shared_ptr<Job>>;

  /// Throws if an option is out of range. `runtime` outlives it.
  Schedule(Runtime& runtime, const SchedulerOptions& options);

  int parallel() const { return parallel_; }
  bool is_idle() const { return running_.empty() && waiting_.empty(); }
  SchedulerStatus status() const;

  void add(std::shared_ptr<Job> job) { waiting_.push_back(std::move(job)); }

  /// Gives each decoding job a token or more, and prompts the rows that are left. Adds the jobs
  /// whose reports have changed to `changed`; those that are final have left, and hold no page.
  void step(Jobs& changed);

 private:
  void admit();
  void draft();
  void share_out_rows();
  void resume(Job& job);
  void find_pages();
  bool reserve(Job& job);
  void preempt_youngest();
  void run_jobs(bool whole_rows);
  void run_batch();
  void take_results(Job& job, const Chunk& chunk, bool known_finite);
  void draw(Job& job);
  void keep(Job& job, int end);
  void release(Job& job);
  void retire(Jobs& changed);

  Runtime& runtime_;
  int parallel_;
  SchedulerStatus totals_;
  PrefixCache cache_;

  // Oldest first, and each that runs is older than all that wait.
  Jobs running_;
  std::deque<std::shared_ptr<Job>> waiting_;
  bool is_crowded_ = false;  ///< pages have run out, and no job has ended since

  std::vector<Speculation*> drafts_;
  std::vector<Job*> batch_;
  std::vector<Chunk> chunks_;
};

}  // namespace carat
