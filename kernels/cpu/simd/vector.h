// The ground that the code in this folder stands on.
//
// Everything here is compiled once per instruction set, as a template on that set's `Isa` type:
//
//   Floats                     the widest xsimd batch of floats
//   load_f16, load_bf16        widen one batch
//   store_f16                  round one batch to nearest even
//   block_kernels<Block>()     the product for a block format
//
// Each Isa lies in an unnamed namespace, so no instantiation is visible to the linker, which could
// otherwise hand wide instructions to a processor that lacks them.
#pragma once

#include <xsimd/xsimd.hpp>

#include <cstddef>

namespace carat::kernels::cpu {

template <class Isa>
inline constexpr int lanes = static_cast<int>(Isa::Floats::size);

inline constexpr int cache_line = 64;

template <class Isa>
[[gnu::always_inline]] inline float sum_lanes(typename Isa::Floats x) {
#if XSIMD_VERSION_MAJOR < 9
  return xsimd::hadd(x);
#else
  return xsimd::reduce_add(x);
#endif
}

template <class Isa>
[[gnu::always_inline]] inline float max_lane(typename Isa::Floats x) {
  float values[lanes<Isa>];
  x.store_unaligned(values);
  float largest = values[0];
  for (const float value : values) largest = value > largest ? value : largest;
  return largest;
}

/// Calls `body.operator()<count>()`, for a count from 1 to Max known only at run time.
template <int Max, class Body>
[[gnu::always_inline]] inline void with_constant(int count, const Body& body) {
  if (count >= Max) {
    body.template operator()<Max>();
  } else if constexpr (Max > 1) {
    with_constant<Max - 1>(count, body);
  }
}

/// Cuts `count` items into the fewest runs of at most Max, evenly, since a short last run would
/// leave too few sums in flight. Calls `body.operator()<length>(first)` for each.
template <int Max, class Body>
[[gnu::always_inline]] inline void for_each_run(int count, const Body& body) {
  for (int first = 0, runs = (count + Max - 1) / Max; runs > 0; --runs) {
    const int length = (count - first + runs - 1) / runs;
    with_constant<Max>(length, [&]<int Length>() { body.template operator()<Length>(first); });
    first += length;
  }
}

}  // namespace carat::kernels::cpu
