#include "kernels/cpu/top_k.h"

#include <algorithm>
#include <cmath>

namespace carat::kernels::cpu {
namespace {

bool ranks_above(const TokenLogit& a, const TokenLogit& b) {
  if (std::isnan(a.logit) != std::isnan(b.logit)) return std::isnan(a.logit);
  return a.logit > b.logit || (!(a.logit < b.logit) && a.token < b.token);
}

/// Has no branch, so that it compiles to vector instructions.
bool all_at_most(const float* logits, float bar) {
  int count = 0;
#pragma omp simd reduction(+ : count)
  for (int i = 0; i < dimension_multiple; ++i) count += logits[i] <= bar ? 1 : 0;
  return count == dimension_multiple;
}

/// Through the kernel that caps a whole row, so that a logit has the same bits either way.
void cap(const Kernels& kernels, float soft_cap, std::span<TokenLogit> candidates) {
  float logits[max_candidates] = {};
  for (std::size_t i = 0; i < candidates.size(); ++i) logits[i] = candidates[i].logit;
  kernels.soft_cap(logits, soft_cap, max_candidates);
  for (std::size_t i = 0; i < candidates.size(); ++i) candidates[i].logit = logits[i];
}

}  // namespace

void select_candidates(const Kernels& kernels, std::span<const float> logits, float soft_cap,
                       std::span<TokenLogit> best) {
  // A heap with the worst candidate in front. Few tokens beat it once it has seen some.
  const int kept = static_cast<int>(best.size());
  for (int token = 0; token < kept; ++token) best[token] = {token, logits[token]};
  std::make_heap(best.begin(), best.end(), ranks_above);
  for (int run = 0; run < std::ssize(logits); run += dimension_multiple) {
    if (all_at_most(&logits[run], best.front().logit)) continue;
    for (int token = std::max(run, kept); token < run + dimension_multiple; ++token) {
      const TokenLogit candidate{token, logits[token]};
      if (!ranks_above(candidate, best.front())) continue;
      std::pop_heap(best.begin(), best.end(), ranks_above);
      best.back() = candidate;
      std::push_heap(best.begin(), best.end(), ranks_above);
    }
  }
  if (soft_cap > 0) cap(kernels, soft_cap, best);
  std::sort(best.begin(), best.end(), ranks_above);
}

}  // namespace carat::kernels::cpu
