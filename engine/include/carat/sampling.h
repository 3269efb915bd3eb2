#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "carat/tokenizer.h"

namespace carat {

struct LogitBias {
  Token token = 0;
  float bias = 0;  ///< from -100 to 100, added to the token's logit
};

/// How the next token is sampled: penalties and biases, then temperature, top-k, top-p and min-p. A
/// field that is left unset takes the model file's value, or else the default in its comment.
struct Sampling {
  std::optional<float> temperature = {};  ///< 1.0; 0 is greedy decoding
  std::optional<int> top_k = {};          ///< 64; 0 keeps every token
  std::optional<float> top_p = {};        ///< 0.95; 1 keeps every token
  std::optional<float> min_p = {};        ///< 0; a share of the best token's probability

  float repeat_penalty = 1;     ///< divides a recent token's logit, or multiplies it if negative
  float presence_penalty = 0;   ///< is subtracted once from a recent token's logit
  float frequency_penalty = 0;  ///< is subtracted for each recent occurrence
  int penalty_window = 64;      ///< how many of the latest tokens count as recent

  std::optional<std::uint64_t> seed = {};  ///< unset picks a random seed

  std::vector<LogitBias> logit_bias = {};  ///< if a token is listed twice, the first counts
};

}  // namespace carat
