// Measures of how well logits predict a text, and of how far two sets of logits are apart.
#pragma once

#include <span>
#include <vector>

#include "carat/tokenizer.h"

namespace carat::check {

/// Returns -log softmax(row)[target] for each row of logits and its target.
std::vector<double> negative_log_likelihoods(std::span<const float> logits,
                                             std::span<const Token> targets, int threads);

struct Divergence {
  double kl = 0;  ///< KL(base || other), in nats
  bool same_top = false;
};

/// Compares each row of `other` with that of `base`.
std::vector<Divergence> divergences(std::span<const float> base, std::span<const float> other,
                                    int vocabulary, int threads = 1);

/// Returns |found - expected| / |expected| in the Euclidean norm, or infinity in place of NaN.
double relative_error(std::span<const float> found, std::span<const float> expected);

}  // namespace carat::check
