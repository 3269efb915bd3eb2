// What `carat bench` times: prefill and decode on random tokens, and simulated speculative
// decoding.
#pragma once

#include <functional>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "carat/model.h"
#include "carat/sequence.h"

namespace carat::cli {

/// One thing to time. Exactly one of `prompt` and `generated` is above zero.
struct Workload {
  int prompt = 0;     ///< prefill: tokens fed at once
  int generated = 0;  ///< decode: tokens fed `step` at a time
  int depth = 0;      ///< tokens already in the KV cache
  int streams = 1;    ///< sequences that do all this in shared batches
  int step = 1;
  Logits logits = Logits::last;  ///< what each feed asks for
  /// If set, tokens are sampled, and this share of the drafts is accepted; see AnswerReplay.
  std::optional<double> acceptance = {};
  std::optional<int> draft = {};

  int tokens() const { return prompt + generated; }
};

/// The name in llama-bench's style, such as "tg128 @ d512".
std::string test_name(const Workload& workload);

/// Throws ContextFull if any workload would not fit, before minutes are spent on those that do.
void require_context_for(std::span<const Workload> workloads, int context);

/// Warms up, then returns each repetition's tokens a second, summed over the streams.
/// `on_clock` is told when the clock starts and stops.
std::vector<double> measure(const Model& model, const Workload& workload, int repetitions,
                            const std::function<void(bool is_running)>& on_clock = {});

/// Returns BOS followed by pseudo-random tokens that are the same in every run.
std::vector<Token> random_prompt(const Model& model, int size);

/// Simulates speculative decoding on a model with random weights, which no drafter can predict. It
/// samples the same answer repeatedly. The drafter does all its work, and each of its guesses is
/// then replaced: with the chosen probability by the right token, and otherwise by a wrong one.
class AnswerReplay {
 public:
  /// Generates the answer, without drafts.
  AnswerReplay(const Model& model, std::vector<Token> prompt, int tokens);

  /// `draft` is as in GenerateOptions. Throws Error if the answer is not that of the first run.
  Statistics run(std::optional<int> draft, double acceptance);

  /// Prefills the whole sequence again for each token, as an engine with no KV cache must.
  Statistics run_without_cache();

 private:
  Sequence sequence_;
  std::vector<Token> prompt_;
  GenerateOptions options_;
  std::vector<Token> expected_;  ///< the prompt and the answer
  std::mt19937 random_;
};

}  // namespace carat::cli
