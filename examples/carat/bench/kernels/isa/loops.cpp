// Loops that only multiply in registers, to find an instruction set's arithmetic ceilings.
#include <cstdint>

#include "examples/carat/bench/kernels/isa/baselines.h"

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__ARM_FEATURE_DOTPROD)
#include <arm_neon.h>
#endif

namespace carat::cli::kernel_bench {
namespace {

#if defined(__AVX512VNNI__)
using Integers = __m512i;
Integers add_products(Integers sum, Integers x) { return _mm512_dpbusd_epi32(sum, x, x); }
constexpr int products = 64;
#elif defined(__AVXVNNI__)
using Integers = __m256i;
Integers add_products(Integers sum, Integers x) { return _mm256_dpbusd_avx_epi32(sum, x, x); }
constexpr int products = 32;
#elif defined(__AVX2__)
using Integers = __m256i;
Integers add_products(Integers sum, Integers x) {
  return _mm256_add_epi16(sum, _mm256_maddubs_epi16(x, x));
}
constexpr int products = 32;
#elif defined(__ARM_FEATURE_DOTPROD)
using Integers = int32x4_t;
Integers add_products(Integers sum, Integers x) {
  return vdotq_s32(sum, vreinterpretq_s8_s32(x), vreinterpretq_s8_s32(x));
}
constexpr int products = 16;
#else
using Integers [[gnu::vector_size(16)]] = std::uint16_t;
Integers add_products(Integers sum, Integers x) { return sum + x * x; }
constexpr int products = 8;
#endif

using Floats [[gnu::vector_size(sizeof(Integers))]] = float;
Floats add_products(Floats sum, Floats x) { return sum + x * x; }

/// Keeps a vector in a register, and has the compiler forget what it holds.
template <class Vector>
void launder(Vector& vector) {
#ifdef __aarch64__
  asm volatile("" : "+w"(vector));
#else
  asm volatile("" : "+v"(vector));
#endif
}

/// Twelve independent sums cover two units with a latency of six, and fit in 16 registers.
template <class Vector, int products_each>
double multiply() {
  constexpr int chains = 12;
  constexpr int rounds = 1 << 18;
  Vector sums[chains] = {};
  Vector x = {};
  for (int round = 0; round < rounds; ++round) {
#pragma GCC unroll 12
    for (Vector& sum : sums) {
      launder(x);
      sum = add_products(sum, x);
      launder(sum);
    }
  }
  return 2.0 * products_each * chains * rounds;
}

}  // namespace

const Loops CARAT_DEFINES = {multiply<Floats, sizeof(Floats) / sizeof(float)>,
                             multiply<Integers, products>};

}  // namespace carat::cli::kernel_bench
