#include "examples/carat/bench/replay.h"

#include <algorithm>
#include <utility>

#include "examples/carat/cli/models.h"

namespace carat::cli {

std::vector<Token> random_prompt(const Model& model, int size) {
  std::vector<Token> prompt(size, model.tokenizer().bos());
  std::mt19937 random;
  std::generate(prompt.begin() + 1, prompt.end(),
                [&] { return random() % model.tokenizer().size(); });
  return prompt;
}

Replay::Replay(const Model& model, std::vector<Token> prompt, int tokens)
    : sequence_(model), prompt_(std::move(prompt)), options_{{.seed = 0}, tokens, 0} {
  ban_end_tokens(model.tokenizer(), options_.sampling);
  sequence_.generate(prompt_, options_, {});
  expected_.assign(sequence_.tokens().begin(), sequence_.tokens().end());
}

Statistics Replay::run(std::optional<int> draft, double acceptance) {
  std::bernoulli_distribution is_right(acceptance);
  options_.draft = draft;
  options_.on_draft = [&](std::span<const Token> tokens, std::span<Token> guesses) {
    for (std::size_t i = 0; i < guesses.size(); ++i)
      guesses[i] = expected_.at(tokens.size() + i) ^ (is_right(random_) ? 0 : 1);
  };
  sequence_.rewind(0);  // so that the prompt is rounded as it was
  const Statistics statistics = sequence_.generate(prompt_, options_, {}).statistics;
  if (!std::ranges::equal(sequence_.tokens(), expected_))
    throw Error("the same seed gave another answer");
  return statistics;
}

Statistics Replay::run_without_cache() {
  const auto time_token_after = [&](std::size_t size) {
    sequence_.rewind(0);
    // Other batches round otherwise, so the token drawn is dropped for that of the first run.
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
