#include "examples/carat/bench/measure.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <random>
#include <span>

#include "examples/carat/bench/replay.h"

namespace carat::cli {
namespace {

/// Sequences of equal length that are fed random tokens together.
class Streams {
 public:
  Streams(const Model& model, int count)
      : bos_(model.tokenizer().bos()), any_token_(0, model.tokenizer().size() - 1), feeds_(count) {
    sequences_.reserve(count);
    for (int i = 0; i < count; ++i) sequences_.emplace_back(model);
  }

  void feed(int count, Logits logits) {
    tokens_.resize(sequences_.size() * count);
    std::ranges::generate(tokens_, [&] { return any_token_(random_); });
    for (std::size_t i = 0; i < sequences_.size(); ++i) {
      const std::span<Token> own = std::span(tokens_).subspan(i * count, count);
      if (size() == 0) own.front() = bos_;
      feeds_[i] = {.sequence = &sequences_[i], .tokens = own, .logits = logits};
    }
    Sequence::feed_together(feeds_);
  }

  /// Leaves `depth` tokens, all in the cache. The last is always fed anew, so that whatever a
  /// rewind has to compute again is computed here, before the clock starts.
  void reset(int depth) {
    const int kept = std::min(size(), std::max(depth - 1, 0));
    for (Sequence& sequence : sequences_) sequence.rewind(kept);
    if (depth > 0) feed(depth - kept, Logits::last);
  }

 private:
  int size() const { return static_cast<int>(sequences_.front().tokens().size()); }

  Token bos_;
  std::mt19937 random_;
  std::uniform_int_distribution<Token> any_token_;
  std::vector<Sequence> sequences_;
  std::vector<Token> tokens_;
  std::vector<Sequence::Feed> feeds_;
};

void perform(Streams& streams, const Workload& workload) {
  if (workload.prompt > 0) streams.feed(workload.prompt, workload.logits);
  for (int left = workload.generated; left > 0; left -= workload.step) {
    streams.feed(std::min(left, workload.step), workload.logits);
  }
}

/// The whole prompt, or enough steps to touch every weight and to replay a captured GPU graph.
Workload warm_up_for(Workload workload) {
  constexpr int steps = 4;
  if (workload.generated / steps > workload.step) workload.generated = steps * workload.step;
  return workload;
}

/// The first token comes with the prompt, and is not timed.
std::vector<double> measure_replay(const Model& model, const Workload& workload, int repetitions) {
  Replay replay(model, random_prompt(model, std::max(workload.depth, 1)), workload.generated + 1);

  std::vector<double> rates(repetitions);
  for (double& rate : rates)
    rate = workload.generated /
           replay.run(workload.draft, workload.acceptance.value()).generation_seconds;
  return rates;
}

}  // namespace

std::string test_name(const Workload& workload) {
  std::string name = fmt::format("{}{}", workload.prompt > 0 ? "pp" : "tg", workload.tokens());
  if (workload.depth > 0) name += fmt::format(" @ d{}", workload.depth);
  if (workload.step > 1) name += fmt::format(" by {}", workload.step);
  if (workload.streams > 1) name += fmt::format(" x {}", workload.streams);
  if (workload.logits == Logits::top) name += ", top";
  if (workload.acceptance) {
    name +=
        workload.draft == 0 ? ", no drafts" : fmt::format(", simulated {}", *workload.acceptance);
  }
  return name;
}

void require_room(std::span<const Workload> workloads, int context) {
  for (const Workload& workload : workloads) {
    const int needed = workload.depth + workload.tokens() + (workload.acceptance ? 2 : 0);
    if (needed > context) throw ContextFull(needed, context);
  }
}

std::vector<double> measure(const Model& model, const Workload& workload, int repetitions) {
  if (workload.acceptance) return measure_replay(model, workload, repetitions);
  Streams streams(model, workload.streams);
  streams.reset(workload.depth);
  perform(streams, warm_up_for(workload));

  std::vector<double> rates;
  for (int i = 0; i < repetitions; ++i) {
    streams.reset(workload.depth);
    const auto start = std::chrono::steady_clock::now();
    perform(streams, workload);
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    rates.push_back(static_cast<double>(workload.tokens()) * workload.streams / time.count());
  }
  return rates;
}

}  // namespace carat::cli
