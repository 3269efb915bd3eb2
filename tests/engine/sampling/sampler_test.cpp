#include "engine/sampling/sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "tests/engine/text/fixture.h"
#include "tests/support/catch.h"

namespace carat {
namespace {

using namespace test;
using kernels::TokenLogit;
using Row = std::vector<float>;

constexpr SamplingDefaults unfiltered = {.temperature = 1, .top_k = 0, .top_p = 1, .min_p = 0};

std::vector<TokenLogit> best_of(const Row& logits, std::size_t count) {
  std::vector<TokenLogit> all;
  for (const float logit : logits) all.push_back({static_cast<Token>(all.size()), logit});
  std::stable_sort(all.begin(), all.end(), [](auto a, auto b) { return a.logit > b.logit; });
  all.resize(std::min(count, all.size()));
  return all;
}

/// Draws at successive positions from the probabilities 0.1, 0.4, 0.05, 0.3 and 0.15.
void check_shares(Sampling sampling, const std::vector<double>& weights) {
  constexpr int draws = 20000;
  Row logits = {0.1F, 0.4F, 0.05F, 0.3F, 0.15F};
  for (float& logit : logits) logit = std::log(logit) + 20;
  sampling.seed = 7;
  Sampler sampler(sampling, unfiltered, {});
  std::vector<int> counts(logits.size());
  for (Tokens history; history.size() < draws; ++counts[history.back()]) {
    history.push_back(sampler.draw(logits, history));
  }
  for (std::size_t token = 0; token < counts.size(); ++token) {
    const double share = weights[token] / std::accumulate(weights.begin(), weights.end(), 0.0);
    const double deviation = std::sqrt(draws * share * (1 - share));
    CAPTURE(token, counts, weights);
    CHECK(std::abs(counts[token] - draws * share) <= 4 * deviation);
  }
}

TEST_CASE("tokens are drawn in the right proportions") {
  check_shares({}, {10, 40, 5, 30, 15});
  check_shares({.temperature = 0.5F}, {100, 1600, 25, 900, 225});
  check_shares({.top_k = 3}, {0, 40, 0, 30, 15});
  check_shares({.top_k = 100}, {10, 40, 5, 30, 15});
  check_shares({.top_p = 0.69F}, {0, 40, 0, 30, 0});
  check_shares({.top_p = 0.71F}, {0, 40, 0, 30, 15});
  check_shares({.min_p = 0.2F}, {10, 40, 0, 30, 15});
}

TEST_CASE("a bias can ban a token, or lift one from outside the top-k") {
  check_shares({.top_k = 2, .logit_bias = {{1, -100}}}, {0, 0, 0, 30, 15});
  check_shares({.top_k = 1, .logit_bias = {{2, 3}}}, {0, 0, 1, 0, 0});
  check_shares({.logit_bias = {{0, std::log(2.F)}}}, {20, 40, 5, 30, 15});
}

TEST_CASE(
    "a filter comes before top-k, and the best logits settle a draw only if the rest cannot") {
  Row logits(1000);
  const float slope = GENERATE(0.001F, 1.F);
  for (std::size_t token = 0; token < logits.size(); ++token) logits[token] = -slope * token;
  for (const int spacing : {2, 40}) {
    Tokens allowed;
    for (Token token = 1; token < 1000; token += spacing) allowed.push_back(token);
    Sampler sampler({.top_k = 8, .seed = 1}, unfiltered, {});
    const auto allows = [&](Token token) { return token % spacing == 1; };
    for (Tokens history; history.size() < 50;) {
      const Token drawn = sampler.draw_among(logits, allowed, history);
      const bool is_settled = spacing == 2 || slope == 1;
      REQUIRE((allows(drawn) && drawn < 8 * spacing));
      REQUIRE(sampler.try_draw(best_of(logits, 100), allows, history).value_or(-1) ==
              (is_settled ? drawn : -1));
      history.push_back(drawn);
    }
  }
}

TEST_CASE("temperature comes first, then top-k, top-p and min-p") {
  check_shares({.temperature = 0.5F, .top_p = 0.8F}, {0, 1600, 0, 900, 0});
  check_shares({.top_k = 3, .top_p = 0.8F}, {0, 40, 0, 30, 0});
  check_shares({.top_p = 0.8F, .min_p = 0.3F}, {0, 40, 0, 30, 15});
}

TEST_CASE("extreme settings take the best token") {
  const std::vector<double> best = {0, 1, 0, 0, 0};
  check_shares({.temperature = 0}, best);
  check_shares({.temperature = 1e-40F}, best);
  check_shares({.top_k = 1}, best);
  check_shares({.top_p = 0}, best);
  check_shares({.min_p = 1}, best);
  CHECK(Sampler({.temperature = 0}, {}, {}).draw(Row{1, 3, 3, 2}, {}) == 1);
}

TEST_CASE("penalties weigh on the tokens in the window") {
  const auto greedy = [](Sampling sampling, const Row& logits, const Tokens& history) {
    sampling.temperature = 0;
    return Sampler(sampling, {}, {}).draw(logits, history);
  };
  CHECK(greedy({.repeat_penalty = 2}, {4, 2.1F}, {0}) == 1);
  CHECK(greedy({.repeat_penalty = 2}, {4, 1.9F}, {0, 0}) == 0);
  CHECK(greedy({.repeat_penalty = 2}, {-1, -1.9F}, {0}) == 1);
  CHECK(greedy({.presence_penalty = 1}, {4, 3.1F}, {0}) == 1);
  CHECK(greedy({.presence_penalty = 1}, {4, 2.9F}, {0, 0}) == 0);
  CHECK(greedy({.frequency_penalty = 1}, {4, 2.1F}, {0, 0}) == 1);
  CHECK(greedy({.frequency_penalty = 1}, {4, 1.9F}, {0, 0}) == 0);
  CHECK(greedy({.presence_penalty = 9, .penalty_window = 2}, {4, 3, 0}, {0, 2, 2}) == 0);
  CHECK(greedy({.presence_penalty = 9, .penalty_window = 3}, {4, 3, 0}, {0, 2, 2}) == 1);
  CHECK(greedy({.presence_penalty = -9}, {4, 3, 2, 1, 0}, {4}) == 4);
}

TEST_CASE("the sampler asks for as many candidates as can matter") {
  const Tokens suppressed = {3, 4};
  const auto needed = [&](const Sampling& sampling) {
    return Sampler(sampling, {}, suppressed).candidates_needed();
  };
  CHECK(needed({}) == 66);
  CHECK(needed({.temperature = 0, .top_k = 0}) == 3);
  CHECK(needed({.repeat_penalty = 1.1F}) == 130);
  CHECK(needed({.top_k = 254}) == 256);
  CHECK(needed({.top_k = 255}) == 0);
  CHECK(needed({.top_k = 0}) == 0);
  CHECK(needed({.repeat_penalty = 0.9F}) == 0);
  CHECK(needed({.top_k = INT32_MAX, .presence_penalty = 1, .penalty_window = INT32_MAX}) == 0);
}

TEST_CASE("candidates give the same token as the whole row") {
  std::mt19937 random(4);
  const auto pick = [&](const Row& choices) { return choices[random() % choices.size()]; };
  for (int trial = 0; trial < 500; ++trial) {
    // Few distinct values make ties, and the best tokens are those suppressed and penalised.
    Row logits(trial % 10 == 0 ? 20 : 1000);
    for (float& logit : logits) logit = static_cast<float>(random() % 200) / 16 - 6;
    Tokens history;
    for (const TokenLogit& candidate : best_of(logits, 18)) history.push_back(candidate.token);
    Tokens suppressed = {history[0], history[1]};
    std::ranges::sort(suppressed);
    Sampler sampler({.temperature = pick({0, 0.7F, 5}),
                     .top_k = 1 + static_cast<int>(random() % 40),
                     .top_p = pick({0.5F, 0.95F, 1}),
                     .min_p = pick({0, 0.3F}),
                     .repeat_penalty = pick({1, 3}),
                     .frequency_penalty = pick({0, 0.5F}),
                     .penalty_window = 16,
                     .seed = trial},
                    {}, suppressed);
    const Token token = sampler.draw(logits, history);
    REQUIRE(sampler.draw(best_of(logits, sampler.candidates_needed()), history) == token);
    REQUIRE(sampler.draw(best_of(logits, logits.size()), history) == token);
  }
}

TEST_CASE("a suppressed token is never drawn, even with the top logit") {
  const Tokens suppressed = {0, 2};
  const Row logits = {30, -30, 29};
  for (const Sampling& sampling : {Sampling{}, {.temperature = 0}, {.top_k = 0}, {.min_p = 1}}) {
    CHECK(Sampler(sampling, {}, suppressed).draw(logits, {}) == 1);
  }
  CHECK(Sampler({}, {}, suppressed).draw(best_of(logits, 3), {}) == 1);
  CHECK_THROWS_AS(Sampler({}, {}, suppressed).draw(Row{1}, {}), Error);
}

TEST_CASE("a draw is a fixed function of seed and position") {
  const Row flat(1 << 16);
  const auto draw = [&](std::optional<std::uint64_t> seed, std::size_t position) {
    return Sampler({.seed = seed}, unfiltered, {}).draw(flat, Tokens(position));
  };
  // The top 16 bits of SplitMix64's first outputs from the state 0.
  CHECK(draw(0, 2) == 0x06C4);
  CHECK(draw(0, 0) == 0xE220);
  CHECK(draw(0, 1) == 0x6E78);
  CHECK(draw(1, 0) != draw(0, 0));
  CHECK(Tokens{draw({}, 0), draw({}, 0), draw({}, 0)} != Tokens(3, draw({}, 0)));
}

TEST_CASE("a logit that is not finite is an error") {
  const float bad = GENERATE(NAN, INFINITY, -INFINITY);
  Sampler sampler({.temperature = GENERATE(0.F, 1.F)}, {}, {});
  CHECK_THROWS_WITH(sampler.draw(Row{3, 2, 1, bad}, {}), contains("the logit of token 3"));
  CHECK_THROWS_WITH(sampler.draw(std::vector<TokenLogit>{{7, bad}, {1, 0}}, {}),
                    contains("token 7"));
}

TEST_CASE("settings out of range are refused by name") {
  const auto refuses = [](const Sampling& sampling, const std::string& message) {
    CHECK_THROWS_WITH(Sampler(sampling, {}, {}), contains(message));
  };
  refuses({.temperature = -1}, "temperature: expected");
  refuses({.temperature = NAN}, "found nan");
  refuses({.top_k = -1}, "top_k: expected");
  refuses({.top_p = 1.5F}, "top_p: expected a value from 0 to 1, found 1.5");
  refuses({.min_p = -0.1F}, "min_p: expected");
  refuses({.repeat_penalty = 0}, "repeat_penalty: expected");
  refuses({.presence_penalty = INFINITY}, "presence_penalty: expected");
  refuses({.frequency_penalty = NAN}, "frequency_penalty: expected");
  refuses({.penalty_window = -1}, "penalty_window: expected");
}

TEST_CASE("the file's settings stand in for those left unset") {
  const SamplingDefaults defaults = SamplingDefaults::read(
      with_key("general.sampling.temp", 0.25F, with_key("general.sampling.top_k", 20U)));
  CHECK(defaults.temperature == 0.25F);
  CHECK(defaults.top_p == 0.95F);
  CHECK(Sampler({}, defaults, {}).candidates_needed() == 20);
  CHECK(Sampler({.top_k = 5}, defaults, {}).candidates_needed() == 5);
  CHECK_THROWS_WITH(SamplingDefaults::read(with_key("general.sampling.top_p", 2.F)),
                    contains("edited.gguf: key 'general.sampling.top_p': expected"));
}

}  // namespace
}  // namespace carat
