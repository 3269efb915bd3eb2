// Speculation on a model with random weights, which no drafter can guess.
#pragma once

#include <optional>
#include <random>
#include <vector>

#include "carat/sequence.h"

namespace carat::cli {

/// BOS, then tokens that are the same in every run.
std::vector<Token> random_prompt(const Model& model, int size);

/// Samples one answer again and again. The drafter does all its work, and its guesses are then
/// replaced by the tokens of the first run, each spoilt by chance.
class Replay {
 public:
  /// Generates the answer, without drafts.
  Replay(const Model& model, std::vector<Token> prompt, int tokens);

  /// `draft` is as in GenerateOptions. Throws Error if the answer is not that of the first run.
  Statistics run(std::optional<int> draft, double acceptance);

  /// Feeds all that comes before each token anew, as an engine with no KV cache must.
  Statistics run_without_cache();

 private:
  Sequence sequence_;
  std::vector<Token> prompt_;
  GenerateOptions options_;
  std::vector<Token> expected_;  ///< the prompt and the answer
  std::mt19937 random_;
};

}  // namespace carat::cli
