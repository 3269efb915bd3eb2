#include "engine/runtime/schedule.h"

#include <fmt/format.h>

#include <algorithm>

namespace carat {
namespace {

// While others decode, prompts get this fraction of a batch, which bounds the pause between tokens.
constexpr int prompt_share_divisor = 4;

int parallel_for(Runtime& runtime, int asked) {
  const int most = runtime.batcher().room().num_outputs;
  if (asked >= 0 && asked <= most) return asked > 0 ? asked : most;
  throw Error(
      fmt::format("parallel: expected 1 to {}, or 0 for the default, found {}", most, asked));
}

std::size_t budget_for(Runtime& runtime, std::size_t asked) {
  const std::size_t least = runtime.pages().promised_bytes();
  const std::size_t most = runtime.pages().total_bytes();
  // Main memory has other users, who would otherwise lose it to pages that nobody needs.
  if (asked == 0) return runtime.info().host_memory.cache > 0 ? least + (most - least) / 4 : most;
  if (asked >= least) return std::min(asked, most);
  throw Error(
      fmt::format("a cache of {} MiB cannot hold one context of {} tokens, which takes {} "
                  "MiB: give it more, or shorten the context",
                  asked >> 20, runtime.info().context, ((least - 1) >> 20) + 1));
}

bool is_decoding(const Job& job) { return job.stream.size() - job.stream.computed() == 1; }

/// Gives a prompt up to `most` rows, or more if it is at an image that must go whole.
int give_rows(Job& job, int most) {
  Stream& stream = job.stream;
  const int begin = stream.computed();
  job.rows = stream.images().end_of_chunk(begin, begin + std::min(stream.lacking(), most)) - begin;
  return job.rows;
}

}  // namespace

Schedule::Schedule(Runtime& runtime, const SchedulerOptions& options)
    : runtime_(runtime),
      parallel_(parallel_for(runtime, options.parallel)),
      totals_{.budget_bytes = budget_for(runtime, options.cache)},
      // A pool never gives memory back, so filler must leave most of it to what is sure to be used.
      cache_(runtime.pages(), runtime.geometry(), totals_.budget_bytes / 4) {}

SchedulerStatus Schedule::status() const {
  SchedulerStatus status = totals_;
  status.running = static_cast<int>(running_.size());
  status.waiting = static_cast<int>(waiting_.size());
  for (const int pool : {global_pool, sliding_pool})
    status.used_bytes += runtime_.pages().pages_in_use(pool) * runtime_.pages().page_bytes(pool);
  status.reusable_bytes = cache_.bytes();
  return status;
}

void Schedule::step(Jobs& changed) {
  retire(changed);
  try {
    admit();
    draft();
    share_out_rows();
    find_pages();
    // A batch yields candidates or whole rows, so the few who need those never slow the others'
    // down.
    run_jobs(false);
    run_jobs(true);
  } catch (...) {
    for (const auto& job : running_) job->report.failure = std::current_exception();
  }
  retire(changed);
  for (const auto& job : running_) {
    if (job->rows > 0) changed.push_back(job);
  }
}

void Schedule::admit() {
  while (!waiting_.empty() && std::ssize(running_) < parallel_ && !is_crowded_) {
    running_.push_back(waiting_.front());
    waiting_.pop_front();
  }
}

void Schedule::draft() {
  drafts_.clear();
  for (const auto& job : running_) {
    Speculation* planned = job->decoder.plan_draft(job->stream, static_cast<int>(running_.size()));
    if (planned != nullptr) drafts_.push_back(planned);
  }
  Speculation::write(drafts_);
}

void Schedule::share_out_rows() {
  const int batch = runtime_.batcher().room().rows;
  int left = batch;
  for (const auto& job : running_) {
    job->rows = is_decoding(*job) ? job->stream.lacking() : 0;
    left -= job->rows;
  }
  if (left < batch) left = std::min(left, std::max(batch / prompt_share_divisor, 1));

  // Prompts go in turn, so that each finds the pages of those before it in the cache. But up to
  // half the rows go to any that they are enough to finish, which a long prompt would hold up.
  const int kept_for_turns = (left + 1) / 2;
  for (const auto& job : running_) {
    if (job->rows > 0 || left <= kept_for_turns) continue;
    resume(*job);
    if (job->stream.lacking() <= left - kept_for_turns) left -= give_rows(*job, left);
  }
  for (const auto& job : running_) {
    if (job->rows > 0 || left <= 0) continue;
    resume(*job);
    left -= give_rows(*job, left);
  }
}

/// The last token is always computed, for its logits.
void Schedule::resume(Job& job) {
  Stream& stream = job.stream;
  const int before = stream.computed();
  cache_.resume(stream.tokens().first(stream.size() - 1), stream.pages());
  if (job.was_preempted) return;
  job.report.statistics.cached_tokens += stream.computed() - before;
  totals_.cached_tokens += stream.computed() - before;
}

/// The oldest job never gives way, and the budget holds a whole context, so every job ends.
void Schedule::find_pages() {
  for (std::size_t i = 0; i < running_.size();) {
    if (reserve(*running_[i])) {
      ++i;
    } else if (running_.size() > 1) {
      preempt_youngest();
    } else if (cache_.bytes() > 0) {
      cache_.clear();  // of idle pages that only lead to those in use
    } else {
      throw Error("the KV cache is all in use outside the scheduler: end or shorten a sequence");
    }
  }
}

bool Schedule::reserve(Job& job) {
  const int end = job.stream.computed() + job.rows;
  while (const auto pool = job.stream.pages().try_reserve(end, totals_.budget_bytes)) {
    if (!cache_.evict(*pool)) return false;
  }
  return true;
}

void Schedule::preempt_youngest() {
  Job& job = *running_.back();
  if (job.stream.computed() > 0) {
    job.was_preempted = true;
    ++totals_.preemptions;
  }
  release(job);
  waiting_.push_front(running_.back());
  running_.pop_back();
  is_crowded_ = true;
}

void Schedule::run_jobs(bool whole_rows) {
  batch_.clear();
  chunks_.clear();
  Room room = runtime_.batcher().room();
  for (const auto& job : running_) {
    if (job->rows == 0) continue;
    Stream& stream = job->stream;
    if (!whole_rows)
      job->wants_whole_row = job->decoder.ask(stream) && job->rows == stream.lacking();
    if (job->wants_whole_row != whole_rows) continue;
    if (job->rows > room.rows) {
      run_batch();
      room = runtime_.batcher().room();
    }
    try {
      room.take(
          chunks_.emplace_back(stream.next_chunk({job->rows, job->rows}, job->cancel.get_token())));
      batch_.push_back(job.get());
    } catch (...) {
      job->report.failure = std::current_exception();  // its image could not be encoded
    }
  }
  run_batch();
}

void Schedule::run_batch() {
  if (batch_.empty()) return;
  const bool known_finite = runtime_.batcher().compute(chunks_);
  ++totals_.batches;
  for (std::size_t i = 0; i < batch_.size(); ++i) {
    try {
      take_results(*batch_[i], chunks_[i], known_finite);
    } catch (...) {
      batch_[i]->report.failure = std::current_exception();
    }
  }
  batch_.clear();
  chunks_.clear();
}

void Schedule::take_results(Job& job, const Chunk& chunk, bool known_finite) {
  if (!known_finite) Stream::check_finite(chunk);
  totals_.computed_tokens += chunk.tokens.size();
  // Before `advance` lets go of the sliding pages that have left the window.
  const bool has_new_page = chunk.position / runtime_.geometry().page_tokens != job.kept_pages;
  if (!is_decoding(job) || has_new_page) keep(job, chunk.end());
  job.stream.advance(chunk);

  job.report.computed = job.stream.computed();
  job.stopwatch.lap(job.decoder.generated() == 0, job.report.statistics);
  if (chunk.num_outputs > 0) draw(job);
}

void Schedule::draw(Job& job) {
  do {
    if (std::optional<Draw> draw = job.decoder.draw(job.stream)) {
      job.report.draws.push_back(std::move(*draw));
      ++totals_.generated_tokens;
    }
  } while (job.stream.is_ahead() && !job.decoder.finish(job.stream));

  Statistics& statistics = job.report.statistics;
  const Statistics before = statistics;
  job.decoder.report(statistics);
  totals_.drafted_tokens += statistics.drafted_tokens - before.drafted_tokens;
  totals_.accepted_tokens += statistics.accepted_tokens - before.accepted_tokens;
}

/// The last token's page stays the job's own, as a decoder may have that position computed again.
void Schedule::keep(Job& job, int end) {
  Stream& stream = job.stream;
  end = std::min(end, stream.size() - 1);
  cache_.keep(stream.tokens().first(end), stream.pages().tables(), job.anchors);
  job.kept_pages = end / runtime_.geometry().page_tokens;
}

void Schedule::release(Job& job) {
  if (!job.report.failure) {
    job.anchors.back() = job.stream.computed();
    keep(job, job.stream.computed());
  }
  job.stream.splice(job.stream.size());  // drops a draft
  job.stream.pages().rewind(0);
}

void Schedule::retire(Jobs& changed) {
  const auto leaves = [&](const std::shared_ptr<Job>& job) {
    job->report.finish =
        job->cancel.stop_requested() ? Finish::stopped : job->decoder.finish(job->stream);
    if (!job->report.is_final()) return false;
    release(*job);
    job->decoder.end();
    changed.push_back(job);
    return true;
  };
  if (std::erase_if(running_, leaves) > 0) is_crowded_ = false;
  std::erase_if(waiting_, leaves);
}

}  // namespace carat
