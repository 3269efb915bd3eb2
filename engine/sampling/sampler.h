#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "carat/gguf.h"
#include "carat/sampling.h"
#include "carat/tokenizer.h"
#include "kernels/backend.h"

namespace carat {

/// What a Sampling's unset fields stand for.
struct SamplingDefaults {
  float temperature = 1;
  int top_k = 64;
  float top_p = 0.95F;
  float min_p = 0;

  /// Takes those that the file gives under `general.sampling.`.
  static SamplingDefaults read(const gguf::File& file);
};

/// Fills `best` with a row's `count` best logits, best first. Throws if a logit is not finite.
void find_best(std::span<const float> logits, std::size_t count,
               std::vector<kernels::TokenLogit>& best);

/// Draws the tokens of one generation. A draw depends only on the seed, the logits and `history`,
/// the tokens before the one drawn, so it can be repeated, or made out of order.
class Sampler {
 public:
  /// Throws if a setting is out of range. Without a seed, it takes a fresh one. `suppressed` is
  /// ascending and outlives the sampler.
  Sampler(const Sampling& sampling, const SamplingDefaults& defaults,
          std::span<const Token> suppressed);

  /// Suppresses one more token from now on, which may raise `candidates_needed`.
  void ban(Token token) { banned_ = token; }

  /// How many of the best logits give the same draw as the whole row, whatever the history: at most
  /// kernels::max_candidates. 0 if it takes the whole row.
  int candidates_needed() const;

  /// Draws from a whole row. Throws if a logit is not finite.
  Token draw(std::span<const float> logits, std::span<const Token> history);

  /// Draws from a row's best logits: at least `candidates_needed`, which must not be 0.
  Token draw(std::span<const kernels::TokenLogit> best, std::span<const Token> history);

  /// Draws from a whole row as if the `allowed` tokens were the only ones.
  Token draw_among(std::span<const float> logits, std::span<const Token> allowed,
                   std::span<const Token> history);

  /// The same from a row's best logits, best first. Gives nothing if the allowed tokens past them
  /// could have more than a ten-thousandth of the probability.
  using Filter = std::function<bool(Token)>;
  std::optional<Token> try_draw(std::span<const kernels::TokenLogit> best, const Filter& allows,
                                std::span<const Token> history);

 private:
  struct Option {
    Token token;
    double logit;
    double weight = 0;  ///< its probability as a share of the best option's
  };

  static bool better(const Option& a, const Option& b);
  bool penalises() const;
  std::size_t decisive_count() const;
  bool is_suppressed(Token token) const;
  bool is_negligible(float logit) const;
  Token choose(std::span<const Token> history);
  void penalise(std::span<const Token> history);
  void add_biases();
  void keep_best(std::size_t count);
  void weigh();
  void keep_nucleus();
  double total_weight() const;

  Sampling settings_;  ///< with every field set, and the biases in order
  std::span<const Token> suppressed_;
  std::optional<Token> banned_;
  std::vector<Token> lifted_;  ///< those with a positive bias

  // Kept between draws, so that they allocate nothing.
  std::vector<kernels::TokenLogit> best_;
  std::vector<Option> options_;
  std::vector<Token> recent_;
};

}  // namespace carat
