// Vector helpers for the templates in this folder.
//
// Everything here is compiled once per instruction set, as a template on that set's `Isa` type:
//
//   Floats                     the widest xsimd batch of floats
//   load_f16, load_bf16        widen one batch
//   store_f16                  round one batch to nearest even
//   Eight                      see eight.h
//   fma                        on the registers of Floats and of Eight
//   Dot<ByteRange>             the byte dot product; see tile_arithmetic.h
//   join, twice                only with sixteen lanes: two vectors of Eight, or one twice, as one
//   band_vectors, band_weight_rows   how many sums the prefill matmul keeps in registers
//
// Each Isa lies in an unnamed namespace, so no instantiation is visible to the linker, which could
// otherwise hand wide instructions to a processor that lacks them.
#pragma once

#include <xsimd/xsimd.hpp>

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace carat::kernels::cpu {

template <class Isa>
inline constexpr int lanes = static_cast<int>(Isa::Floats::size);

inline constexpr int cache_line = 64;

/// A core reads memory 1.5 times as fast from four places that lie pages apart as from one, since
/// its prefetchers run ahead in each.
inline constexpr int memory_streams = 4;

template <class To, class From>
[[gnu::always_inline]] inline To with_bits_of(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

/// a * b + c. In AVX-512, xsimd 8 would spend two instructions on it.
template <class Isa, class Floats = typename Isa::Floats>
[[gnu::always_inline]] inline Floats fused(Floats a, Floats b, Floats c) {
  using Register = typename Floats::register_type;
  return Register(Isa::fma(Register(a), Register(b), Register(c)));
}

/// 2^x within 3e-7, for x in [-126, 126]. Without special cases it is half the length of xsimd's.
template <class Isa>
[[gnu::always_inline]] inline typename Isa::Floats power_of_two(typename Isa::Floats x) {
  using Floats = typename Isa::Floats;
  using Ints = xsimd::batch<std::int32_t, typename Floats::arch_type>;
  // Adding this rounds x to an integer, and leaves that plus the exponent's bias in the low bits.
  constexpr float rounder = 0x1.8p23F + 127;
  const Floats whole = x + rounder;
  const Floats fraction = x - (whole - rounder);
  // Taylor's series, ln(2)^n / n!, from n = 6 down.
  constexpr float terms[] = {
      1.5403530e-4F, 1.3333558e-3F, 9.6181291e-3F, 5.5504109e-2F, 0.24022651F, 0.69314718F, 1};
  Floats power(terms[0]);
  for (int n = 1; n < 7; ++n) power = fused<Isa>(power, fraction, Floats(terms[n]));
  return power * with_bits_of<Floats>(with_bits_of<Ints>(whole) << 23);
}

inline constexpr float log2_e = 1.44269504F;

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
  for (int half = lanes<Isa> / 2; half > 0; half /= 2) {
    for (int i = 0; i < half; ++i)
      values[i] = values[i + half] > values[i] ? values[i + half] : values[i];
  }
  return values[0];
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
