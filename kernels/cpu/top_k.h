// Top-k on the CPU, for the LM head, MoE routing and the sampler.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>

#include "kernels/backend.h"
#include "kernels/cpu/kernels.h"

namespace carat::kernels::cpu {

/// Orders by logit, then by the lower token. A NaN ranks above every number.
inline bool ranks_above(const TokenLogit& a, const TokenLogit& b) {
  if (std::isnan(a.logit) != std::isnan(b.logit)) return std::isnan(a.logit);
  return a.logit > b.logit || (!(a.logit < b.logit) && a.token < b.token);
}

/// Fills `best`, which has 1 to `size` elements, with those of `entry(0)` to `entry(size - 1)` that
/// rank highest, in no particular order. `entry` returns a TokenLogit.
template <class Entry>
void top_k(int size, Entry entry, std::span<TokenLogit> best) {
  // A heap has the worst candidate in front. Few logits beat that one, so most runs of 32 are
  // dismissed by a loop without branches, which compiles to vector instructions.
  constexpr int run = 32;
  const auto can_skip = [&](int first) {
    const float worst = best.front().logit;
    int below = 0;
    for (int i = 0; i < run; ++i) below += entry(first + i).logit < worst ? 1 : 0;
    return below == run;
  };
  const int k = static_cast<int>(best.size());
  for (int index = 0; index < k; ++index) best[index] = entry(index);
  std::make_heap(best.begin(), best.end(), ranks_above);
  for (int first = k / run * run; first < size; first += run) {
    if (first + run <= size && can_skip(first)) continue;
    for (int index = std::max(first, k); index < std::min(first + run, size); ++index) {
      const TokenLogit candidate = entry(index);
      if (!ranks_above(candidate, best.front())) continue;
      std::pop_heap(best.begin(), best.end(), ranks_above);
      best.back() = candidate;
      std::push_heap(best.begin(), best.end(), ranks_above);
    }
  }
}

/// Fills `best`, which is no longer than `logits`, as Backend::candidates describes. The soft cap
/// keeps the order, so it is applied only to the logits that were chosen.
inline void select_candidates(const Kernels& kernels, std::span<const float> logits, float soft_cap,
                              std::span<TokenLogit> best) {
  const auto entry = [logits](int token) { return TokenLogit{token, logits[token]}; };
  top_k(static_cast<int>(logits.size()), entry, best);
  if (soft_cap > 0) {
    // The kernel that caps a whole row caps these too, so a logit has the same bits either way.
    float chosen[max_candidates] = {};
    for (std::size_t i = 0; i < best.size(); ++i) chosen[i] = best[i].logit;
    kernels.soft_cap(chosen, soft_cap, max_candidates);
    for (std::size_t i = 0; i < best.size(); ++i) best[i].logit = chosen[i];
  }
  std::sort(best.begin(), best.end(), ranks_above);
}

}  // namespace carat::kernels::cpu
