// The largest values that carat's options accept.
#pragma once

namespace carat::limits {

/// CPU threads. This is above any machine's cores, and below what makes OpenMP give up and exit.
inline constexpr int max_threads = 1024;

/// Tokens in one batch.
inline constexpr int max_batch = 16384;

/// Draft tokens in one step of speculative decoding.
inline constexpr int max_draft = 7;

}  // namespace carat::limits
