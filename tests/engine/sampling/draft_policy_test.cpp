// What is drafted, and how much, with times that are only numbers.
#include "engine/runtime/engine.h"
#include "engine/sampling/speculative/ngram_drafter.h"
#include "engine/sampling/speculative/speculation.h"
#include "tests/engine/models.h"
#include "tests/support/catch.h"

namespace carat::test {
namespace {

/// Of a machine on which a step takes a second, and each row after the first `row_cost` more.
StepCosts learnt(double row_cost) {
  StepCosts costs;
  for (const int rows : {1, 2, 4, 8}) {
    for (int step = 0; step < 12; ++step) {
      costs.record(rows, rows, 1, 1 + row_cost * (rows - 1));
      costs.record(1, 1, 1, 1);
    }
  }
  return costs;
}

int length_for(float chance, double row_cost, double token_seconds, double backlog = 0,
               int streams = 1) {
  DraftEstimate prospect = DraftEstimate::of_model(AcceptanceRate(chance), token_seconds);
  prospect.backlog_seconds = backlog;
  return best_length(prospect, learnt(row_cost), streams, 100);
}

TEST_CASE("the costs of steps are learnt, follow a drift, and shrug off a pause") {
  StepCosts costs = learnt(0.3);
  CHECK(std::abs(costs.step_seconds(4) - 1.9) < 0.02);
  CHECK(std::abs(costs.step_seconds(16) - 5.5) < 0.1);
  costs.record(4, 4, 1, 1000);
  CHECK(costs.step_seconds(4) < 2.3);
  for (int step = 0; step < 20; ++step) costs.record(1, 1, 1, 2);
  CHECK(std::abs(costs.step_seconds(8) - 6.2) < 0.1);
  CHECK(StepCosts().step_seconds(1) == 0);
}

TEST_CASE("drafts are longer the likelier and cheaper they are, down to none") {
  CHECK(length_for(0.95F, 0.02, 0.02) == 7);
  CHECK(length_for(0.7F, 0.05, 0.1) == 3);
  CHECK(length_for(0.7F, 0.4, 0.1) == 1);
  CHECK(length_for(0.1F, 0.05, 0.1) == 0);
  CHECK(length_for(0.7F, 0.05, 0.7) == 0);
  // Behind by a long prompt, and among many streams.
  CHECK(length_for(0.7F, 0.05, 0.1, 60) == 0);
  CHECK(length_for(0.7F, 0.3, 0.1, 0, 32) == 0);
}

class Looker {
 public:
  explicit Looker(const std::vector<Token>& prompt) {
    stream_.splice(0, prompt);
    lookup_.prepare(prompt);
  }

  DraftEstimate after(const std::vector<Token>& more) {
    stream_.splice(stream_.size(), more);
    return lookup_.look(stream_, 1);
  }

  std::vector<Token> draft(int most) {
    for (int i = 0; i < most; ++i) {
      if (const std::optional<Token> token = lookup_.answer(stream_, {})) stream_.guess(*token);
    }
    return {stream_.draft().begin(), stream_.draft().end()};
  }

 private:
  Engine engine_{model_path("tiny-e.qat"), {.device = Device::cpu}};
  Stream stream_{engine_.runtime()};
  NgramDrafter lookup_;
};

TEST_CASE("lookup continues the longest match, repeats a loop, and stops at an image") {
  Looker looker({2, 10, 11, 12, 13, 14, 15, 20, 12, 13, 21, 22, -5, -6, 30});
  CHECK(looker.after({31}).most == 0);
  const float of_two = looker.after({12, 13}).chances[0];
  CHECK(looker.draft(5) == std::vector<Token>{21, 22});
  CHECK(looker.after({40, 10, 11, 12, 13}).chances[0] > of_two);
  CHECK(looker.draft(3) == std::vector<Token>{14, 15, 20});
  looker.after({50, 51, 50, 51});
  CHECK(looker.draft(5) == std::vector<Token>{50, 51, 50, 51, 50});
}

TEST_CASE("lookup learns from the text that its matches lead nowhere") {
  Looker looker({2, 10, 11, 100});
  const float at_first = looker.after({10, 11}).chances[0];
  for (Token next = 101; next < 130; ++next) looker.after({next, 10, 11});
  CHECK(looker.after({130, 10, 11}).chances[0] < at_first / 10);
}

}  // namespace
}  // namespace carat::test
