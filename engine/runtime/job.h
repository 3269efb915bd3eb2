#pragma once

#include <condition_variable>
#include <exception>
#include <optional>
#include <stop_token>
#include <utility>
#include <vector>

#include "engine/runtime/decoder.h"

namespace carat {

/// What has become of a job.
struct Report {
  std::vector<Draw> draws;  ///< since the last report
  int computed = 0;         ///< how far the cache reaches
  Statistics statistics;
  std::optional<Finish> finish;
  std::exception_ptr failure;

  bool is_final() const { return finish || failure; }
};

/// One request, as the scheduler's thread and the caller's share it.
struct Job {
  Job(Runtime& runtime, Decoder&& own) : stream(runtime), decoder(std::move(own)) {}

  // The scheduler's, once the job is queued.
  Stream stream;
  Decoder decoder;
  std::vector<int> anchors;  ///< see PrefixCache::keep
  Stopwatch stopwatch;
  Report report;
  int rows = 0;        ///< its share of the present step
  int kept_pages = 0;  ///< how many whole pages the prefix cache was last given
  bool wants_whole_row = false;
  bool was_preempted = false;

  std::stop_source cancel;

  // Under the Worker's mutex.
  Report posted;
  bool has_news = false;
  bool is_awaited = false;
  std::condition_variable news_came;
};

}  // namespace carat
