// What the server tells its operator: a log of requests, and metrics in Prometheus's text format.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "carat/scheduler.h"
#include "examples/carat/server/http.h"

namespace carat::serve {

/// Counts durations by their size. Any number of threads may use it at once.
class LatencyHistogram {
 public:
  void add(std::chrono::steady_clock::duration duration);
  std::string to_text(std::string_view name, std::string_view help) const;

 private:
  /// In seconds: from one token of a small model on a GPU to a long prompt on a CPU.
  static constexpr std::array bounds = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,   0.25, 0.5,
                                        1.0,   2.5,    5.0,   10.0, 25.0,  50.0, 100.0, 250.0};

  std::array<std::atomic<std::uint64_t>, bounds.size() + 1> counts_ = {};
  std::atomic<std::uint64_t> total_microseconds_ = 0;
};

struct Latencies {
  LatencyHistogram first_token = {};
  LatencyHistogram between_tokens = {};
};

std::string metrics_text(const SchedulerStatus& status, const Latencies& latencies);

/// How many tokens were computed in a phase, and in how many seconds.
struct Throughput {
  static Throughput of_prefill(const Statistics& statistics);
  /// The first token is not counted, since prefill yields it.
  static Throughput of_decode(const Statistics& statistics);

  double per_second() const { return seconds > 0 ? tokens / seconds : 0; }
  double milliseconds_each() const { return tokens > 0 ? 1000 * seconds / tokens : 0; }

  int tokens = 0;
  double seconds = 0;
};

/// Describes an answer for the log, by its counts and speeds alone.
std::string summarize(const Statistics& statistics);

/// Writes one line to stderr, unless the request is a successful probe of /health or /metrics.
void log_request(const HttpExchange& exchange);

}  // namespace carat::serve
