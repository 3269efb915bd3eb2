// What is drafted, and how much, with times that are only numbers.
#include "engine/sampling/speculative/ngram_drafter.h"
#include "tests/support/catch.h"

namespace carat::test {
namespace {

/// Of a machine on which a step takes a second, and each row after the first `row_cost` more.
StepCosts learnt(double row_cost) {
  StepCosts costs;
  for (const int rows : {1, 2, 4, 8}) {
    for (int step = 0; step < 12; ++step) {
      costs.record(rows, rows, 1 + row_cost * (rows - 1));
      costs.record(1, 1, 1);
    }
  }
  return costs;
}

int length_for(float chance, double row_cost, double token_seconds, double catch_up = 0,
               int num_sequences = 1) {
  DraftEstimate estimate = DraftEstimate::of_model(AcceptanceRate(chance), token_seconds);
  estimate.catch_up_seconds = catch_up;
  return best_length(estimate, learnt(row_cost), num_sequences, 100);
}

TEST_CASE("the costs of steps are learnt, follow a drift, and shrug off a pause") {
  StepCosts costs = learnt(0.3);
  CHECK(std::abs(costs.step_seconds(4) - 1.9) < 0.02);
  CHECK(std::abs(costs.step_seconds(16) - 5.5) < 0.1);
  costs.record(4, 4, 1000);
  CHECK(costs.step_seconds(4) < 2.3);
  for (int step = 0; step < 20; ++step) costs.record(1, 1, 2);
  CHECK(std::abs(costs.step_seconds(8) - 6.2) < 0.1);
  CHECK(StepCosts().step_seconds(1) == 0);
}

TEST_CASE("drafts are longer the likelier and cheaper they are, down to none") {
  CHECK(length_for(0.95F, 0.02, 0.02) == 7);
  CHECK(length_for(0.7F, 0.05, 0.1) == 3);
  CHECK(length_for(0.7F, 0.4, 0.1) == 1);
  CHECK(length_for(0.1F, 0.05, 0.1) == 0);
  CHECK(length_for(0.7F, 0.05, 0.7) == 0);
  // Behind by a long prompt, and among many sequences.
  CHECK(length_for(0.7F, 0.05, 0.1, 60) == 0);
  CHECK(length_for(0.7F, 0.3, 0.1, 0, 32) == 0);
}

/// An n-gram drafter with the text that it follows.
class NgramText {
 public:
  explicit NgramText(const std::vector<Token>& prompt) : tokens_(prompt), drafter_(prompt) {}

  DraftEstimate after(const std::vector<Token>& more) {
    tokens_.insert(tokens_.end(), more.begin(), more.end());
    return drafter_.estimate(tokens_, 1);
  }

  std::vector<Token> draft(int max_length) {
    std::vector<Token> all = tokens_;
    for (int i = 0; i < max_length; ++i) {
      if (const std::optional<Token> token = drafter_.next_token(all, {})) all.push_back(*token);
    }
    return {all.begin() + std::ssize(tokens_), all.end()};
  }

 private:
  std::vector<Token> tokens_;
  NgramDrafter drafter_;
};

TEST_CASE("the n-gram drafter takes the longest match, repeats a loop, and stops at an image") {
  NgramText text({2, 10, 11, 12, 13, 14, 15, 20, 12, 13, 21, 22, -5, -6, 30});
  CHECK(text.after({31}).max_length == 0);
  const float of_two = text.after({12, 13}).chances[0];
  CHECK(text.draft(5) == std::vector<Token>{21, 22});
  CHECK(text.after({40, 10, 11, 12, 13}).chances[0] > of_two);
  CHECK(text.draft(3) == std::vector<Token>{14, 15, 20});
  text.after({50, 51, 50, 51});
  CHECK(text.draft(5) == std::vector<Token>{50, 51, 50, 51, 50});
}

TEST_CASE("the n-gram drafter learns from the text that its matches lead nowhere") {
  NgramText text({2, 10, 11, 100});
  const float at_first = text.after({10, 11}).chances[0];
  for (Token next = 101; next < 130; ++next) text.after({next, 10, 11});
  CHECK(text.after({130, 10, 11}).chances[0] < at_first / 10);
}

}  // namespace
}  // namespace carat::test
