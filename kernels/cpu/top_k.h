#pragma once

#include <span>

#include "kernels/backend.h"
#include "kernels/cpu/kernels.h"

namespace carat::kernels::cpu {

/// Fills `best`, which is no longer than `logits`, as Backend::candidates describes. The soft cap
/// keeps the order, so only those chosen pay for it.
void select_candidates(const Kernels& kernels, std::span<const float> logits, float soft_cap,
                       std::span<TokenLogit> best);

}  // namespace carat::kernels::cpu
