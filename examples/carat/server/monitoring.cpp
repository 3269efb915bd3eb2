#include "examples/carat/server/monitoring.h"

#include <fmt/format.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>

#include "examples/carat/cli/terminal.h"

namespace carat::serve {
namespace {

/// The client chooses the method and the path, so only this much of them is logged.
constexpr std::size_t max_logged_bytes = 100;

std::string metric_head(std::string_view name, std::string_view type, std::string_view help) {
  return fmt::format("# HELP carat_{0} {1}.\n# TYPE carat_{0} {2}\n", name, help, type);
}

/// A program that starts the server may give it a pipe for stderr, and never read from that.
bool would_stderr_block() {
  pollfd descriptor = {.fd = STDERR_FILENO, .events = POLLOUT, .revents = 0};
  return poll(&descriptor, 1, 0) == 0;
}

}  // namespace

void LatencyHistogram::add(std::chrono::steady_clock::duration duration) {
  const double seconds = std::chrono::duration<double>(duration).count();
  ++counts_[std::ranges::lower_bound(bounds, seconds) - bounds.begin()];
  total_microseconds_ += std::chrono::round<std::chrono::microseconds>(duration).count();
}

std::string LatencyHistogram::to_text(std::string_view name, std::string_view help) const {
  std::string text = metric_head(name, "histogram", help);
  std::uint64_t count = 0;
  for (std::size_t i = 0; i < counts_.size(); ++i) {
    count += counts_[i];
    const std::string bound = i < bounds.size() ? fmt::to_string(bounds[i]) : "+Inf";
    text += fmt::format("carat_{}_bucket{{le=\"{}\"}} {}\n", name, bound, count);
  }
  const double seconds = static_cast<double>(total_microseconds_) / 1e6;
  return text + fmt::format("carat_{0}_sum {1:.6f}\ncarat_{0}_count {2}\n", name, seconds, count);
}

std::string metrics_text(const SchedulerStatus& status, const Latencies& latencies) {
  std::string text;
  const auto add = [&](std::string_view name, std::uint64_t value, std::string_view help) {
    text += metric_head(name, name.ends_with("_total") ? "counter" : "gauge", help);
    text += fmt::format("carat_{} {}\n", name, value);
  };
  add("requests_running", status.running, "Requests in prefill or decode");
  add("requests_waiting", status.waiting, "Requests in the queue");
  add("cache_budget_bytes", status.budget_bytes, "The most memory that the KV cache may take");
  add("cache_used_bytes", status.used_bytes, "KV cache in use, the prefix cache included");
  add("cache_reusable_bytes", status.reusable_bytes, "KV cache held by the prefix cache");
  add("batches_total", status.batches, "Batches run");
  add("tokens_computed_total", status.computed_tokens, "Tokens run in prefill and decode");
  add("tokens_cached_total", status.cached_tokens, "Prompt tokens found in the prefix cache");
  add("tokens_generated_total", status.generated_tokens, "Tokens sampled");
  add("tokens_drafted_total", status.drafted_tokens, "Draft tokens of speculative decoding");
  add("tokens_accepted_total", status.accepted_tokens, "Draft tokens that were accepted");
  add("preemptions_total", status.preemptions, "Times that a request had to give up its KV cache");
  text += latencies.first_token.to_text("time_to_first_token_seconds",
                                        "From the arrival of a request to its first token");
  text += latencies.between_tokens.to_text("inter_token_latency_seconds",
                                           "The time between two tokens of an answer");
  return text;
}

Throughput Throughput::of_prefill(const Statistics& statistics) {
  return {statistics.prompt_tokens - statistics.cached_tokens, statistics.prompt_seconds};
}

Throughput Throughput::of_decode(const Statistics& statistics) {
  return {std::max(statistics.generated_tokens - 1, 0), statistics.generation_seconds};
}

std::string summarize(const Statistics& statistics) {
  return fmt::format(
      "{} prompt tokens ({} cached) at {:.1f} tokens/s, {} generated at {:.1f} tokens/s",
      statistics.prompt_tokens, statistics.cached_tokens,
      Throughput::of_prefill(statistics).per_second(), statistics.generated_tokens,
      Throughput::of_decode(statistics).per_second());
}

void log_request(const HttpExchange& exchange) {
  if (exchange.status == 200 && (exchange.path == "/health" || exchange.path == "/metrics")) return;
  const std::string request =
      exchange.method.empty() ? "(unread request)" : exchange.method + " " + exchange.path;
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - exchange.start;
  std::string line = fmt::format("{} {} in {:.3f} s", request.substr(0, max_logged_bytes),
                                 exchange.status, time.count());
  if (!exchange.summary.empty()) line += ": " + exchange.summary;

  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (!would_stderr_block()) cli::notify(line);  // to lose a line is better than to stop serving
}

}  // namespace carat::serve
