#include "engine/runtime/scheduler_policy.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace carat {
namespace {

// While others decode, prefill gets a quarter of a batch, which bounds the pause between tokens.
constexpr int prefill_share_divisor = 4;

bool is_decoding(const Job& job) {
  return job.generator != nullptr && job.sequence->size() - job.sequence->num_computed() == 1;
}

/// Returns how many rows the job has taken.
int give_rows(Job& job, int max_rows) {
  job.attempt([&] {
    if (job.generator != nullptr) job.generator->request_outputs();
    job.chunk = job.sequence->next_chunk(max_rows, job.stop);
  });
  return job.chunk.size();
}

/// A prompt that is scored needs a row of logits for each token, which costs far more than prefill.
/// So only the shortest and the oldest of them stay in `prefills`, which is sorted by length.
void limit_scoring(std::vector<Job*>& prefills) {
  const auto is_scoring = [](const Job* job) {
    return job->generator != nullptr && job->generator->is_scoring_prompt();
  };
  const Job* shortest = nullptr;
  const Job* oldest = nullptr;
  for (const Job* job : prefills) {
    if (!is_scoring(job)) continue;
    if (shortest == nullptr) shortest = job;
    if (oldest == nullptr || job->arrival < oldest->arrival) oldest = job;
  }
  std::erase_if(prefills, [&](const Job* job) {
    return is_scoring(job) && job != shortest && job != oldest;
  });
}

void preempt(Job& job) {
  job.is_preempted = true;
  job.chunk = {};
  job.sequence->release();
  if (job.generator->drafter) job.generator->drafter->release();
}

}  // namespace

void SchedulerPolicy::schedule(std::span<Job* const> jobs) {
  const int batch = runner_.batch_budget().rows;
  int rows = batch;
  prefills_.clear();
  for (Job* job : jobs) {
    job->chunk = {};
    if (job->failure || job->awaits_on_draft) continue;
    if (is_decoding(*job)) {
      rows -= give_rows(*job, batch);
    } else {
      prefills_.push_back(job);
    }
  }
  if (rows < batch) rows = std::max(std::min(rows, batch / prefill_share_divisor), 1);
  if (!prefills_.empty()) schedule_prefills(rows);

  for (Job* job : jobs) job->attempt([&] { reserve_pages(*job, jobs); });
}

/// Half of the rows are reserved for the oldest prompt, so that none starves. The others go to the
/// prompts with the fewest tokens left, so that no number of long prompts holds up a short one. If
/// there is only one row, the oldest and the shortest get one each.
void SchedulerPolicy::schedule_prefills(int rows) {
  // A feed computes exactly the tokens that it is given, so only a prompt looks in the cache.
  for (Job* job : prefills_) {
    if (job->generator != nullptr)
      job->sequence->pages().match_prefix(job->sequence->reusable_tokens());
  }
  std::ranges::sort(prefills_, {}, [](const Job* job) {
    return std::pair(job->generator != nullptr ? job->sequence->num_pending() : job->feed_size,
                     job->arrival);
  });
  limit_scoring(prefills_);

  Job* const oldest = *std::ranges::min_element(prefills_, {}, &Job::arrival);
  int reserved_rows = std::min(rows / 2, oldest->sequence->num_pending());
  pages_in_progress_.clear();
  claim_next_page(*oldest);
  for (Job* job : prefills_) {
    if (job == oldest) {
      rows -= give_rows(*job, std::max({rows, std::exchange(reserved_rows, 0), 1}));
    } else if (rows > reserved_rows && claim_next_page(*job)) {
      rows -= give_rows(*job, rows - reserved_rows);
    }
  }
}

/// Returns false if another prompt of this step is about to compute the same page. The job then
/// waits, and finds that page in the prefix cache. A prompt that waits for the vision encoder is
/// about to compute nothing, so it claims nothing.
bool SchedulerPolicy::claim_next_page(Job& job) {
  if (job.generator == nullptr || job.sequence->media().is_waiting()) return true;
  const std::optional<Digest> next =
      job.sequence->pages().next_digest(job.sequence->reusable_tokens());
  if (!next) return true;
  if (std::ranges::count(pages_in_progress_, *next) > 0) return false;
  pages_in_progress_.push_back(*next);
  return true;
}

/// When a Scheduler's pages run out, the last of its requests to have started gives up its own and
/// waits again. The first never does, and the budget holds a whole context, so every request ends.
void SchedulerPolicy::reserve_pages(Job& job, std::span<Job* const> jobs) {
  if (job.chunk.size() == 0) return;
  const auto is_rival = [&](const Job* other) {
    return other->scheduler == job.scheduler && !other->is_preempted;
  };
  while (job.scheduler != nullptr && std::ranges::count_if(jobs, is_rival) > 1) {
    if (job.sequence->reserve_pages(job.chunk, {job.kv_budget, job.kv_budget})) return;
    Job& youngest = **std::ranges::max_element(
        jobs, {}, [&](const Job* other) { return is_rival(other) ? other->arrival : 0; });
    preempt(youngest);
    if (&youngest == &job) return;
  }

  // A request that runs alone goes past its budget only if chats or another Scheduler hold its
  // share. A chat's budget is 0, so it reuses the pages that have left its window before new ones.
  const std::size_t total_bytes = runner_.page_budget().total_bytes();
  if (job.sequence->reserve_pages(job.chunk, {.soft = job.kv_budget, .hard = total_bytes})) return;
  throw Error(fmt::format("the {} MiB of KV cache are all in use: end or shorten a sequence",
                          total_bytes >> 20));
}

}  // namespace carat
