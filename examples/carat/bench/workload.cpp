#include "examples/carat/bench/workload.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <random>
#include <span>
#include <utility>

#include "examples/carat/cli/models.h"

namespace carat::cli {
namespace {

/// Sequences of equal length that are fed random tokens together.
class SequenceGroup {
 public:
  SequenceGroup(const Model& model, int count)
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

  /// Leaves `depth` tokens in the KV cache. The last is always fed again, so that any recomputation
  /// which the rewind needs happens here, before the clock starts.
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

void perform(SequenceGroup& streams, const Workload& workload) {
  if (workload.prompt > 0) streams.feed(workload.prompt, workload.logits);
  for (int left = workload.generated; left > 0; left -= workload.step) {
    streams.feed(std::min(left, workload.step), workload.logits);
  }
}

/// A warm-up is the whole prefill, or enough decode steps to touch every weight and to replay a
/// captured CUDA graph.
Workload warm_up_for(Workload workload) {
  constexpr int steps = 4;
  if (workload.generated / steps > workload.step) workload.generated = steps * workload.step;
  return workload;
}

/// The first token comes from the prefill, and is not timed.
std::vector<double> measure_replay(const Model& model, const Workload& workload, int repetitions) {
  AnswerReplay replay(model, random_prompt(model, std::max(workload.depth, 1)),
                      workload.generated + 1);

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

void require_context_for(std::span<const Workload> workloads, int context) {
  for (const Workload& workload : workloads) {
    const int needed = workload.depth + workload.tokens() + (workload.acceptance ? 2 : 0);
    if (needed > context) throw ContextFull(needed, context);
  }
}

std::vector<double> measure(const Model& model, const Workload& workload, int repetitions,
                            const std::function<void(bool is_running)>& on_clock) {
  if (workload.acceptance) return measure_replay(model, workload, repetitions);
  SequenceGroup streams(model, workload.streams);
  streams.reset(workload.depth);
  perform(streams, warm_up_for(workload));

  std::vector<double> rates;
  for (int i = 0; i < repetitions; ++i) {
    streams.reset(workload.depth);
    if (on_clock) on_clock(true);
    const auto start = std::chrono::steady_clock::now();
    perform(streams, workload);
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    if (on_clock) on_clock(false);
    rates.push_back(static_cast<double>(workload.tokens()) * workload.streams / time.count());
  }
  return rates;
}

std::vector<Token> random_prompt(const Model& model, int size) {
  std::vector<Token> prompt(size, model.tokenizer().bos());
  std::mt19937 random;
  std::generate(prompt.begin() + 1, prompt.end(),
                [&] { return random() % model.tokenizer().size(); });
  return prompt;
}

AnswerReplay::AnswerReplay(const Model& model, std::vector<Token> prompt, int tokens)
    : sequence_(model), prompt_(std::move(prompt)), options_{{.seed = 0}, tokens, 0} {
  ban_end_tokens(model.tokenizer(), options_.sampling);
  sequence_.generate(prompt_, options_, {});
  expected_.assign(sequence_.tokens().begin(), sequence_.tokens().end());
}

Statistics AnswerReplay::run(std::optional<int> draft, double acceptance) {
  std::bernoulli_distribution is_right(acceptance);
  options_.draft = draft;
  options_.on_draft = [&](std::span<const Token> tokens, std::span<Token> guesses) {
    for (std::size_t i = 0; i < guesses.size(); ++i)
      guesses[i] = expected_.at(tokens.size() + i) ^ (is_right(random_) ? 0 : 1);
  };
  sequence_.rewind(0);  // so that the prefill has the same batches, and so the same rounding
  const Statistics statistics = sequence_.generate(prompt_, options_, {}).statistics;
  if (!std::ranges::equal(sequence_.tokens(), expected_))
    throw Error("the same seed gave another answer");
  return statistics;
}

Statistics AnswerReplay::run_without_cache() {
  const auto time_token_after = [&](std::size_t size) {
    sequence_.rewind(0);
    // Other batch sizes round differently, so the sampled token is discarded for the first run's.
    return sequence_.generate(std::span(expected_).first(size), {options_.sampling, 1, 0}, {})
        .statistics.prompt_seconds;
  };
  time_token_after(expected_.size() - 1);  // a GPU loads more code for its first long batch
  Statistics statistics = {.prompt_seconds = time_token_after(prompt_.size())};
  for (std::size_t size = prompt_.size() + 1; size < expected_.size(); ++size)
    statistics.generation_seconds += time_token_after(size);
  return statistics;
}

}  // namespace carat::cli
