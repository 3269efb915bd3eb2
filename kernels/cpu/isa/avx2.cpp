// AVX2 with FMA and F16C: Intel since Haswell, AMD since Excavator.
#include <immintrin.h>

#include "kernels/cpu/isa/x86_tiles.h"
#include "kernels/cpu/simd/block_product.h"
#include "kernels/cpu/simd/table.h"

namespace carat::kernels::cpu {
namespace {

/// Fixes the order of a chain of additions. Compilers otherwise regroup it into a tree, which needs
/// more registers than there are.
__m256i in_order(__m256i sum) {
  asm("" : "+x"(sum));
  return sum;
}

__m256i add_pairs(__m256i words) { return _mm256_madd_epi16(words, _mm256_set1_epi16(1)); }

/// Sums stay in 16 bits for a whole group. They may wrap on the way, but the centred total fits:
/// 16 products of 8 * 127 for Q4_0, and 8 of 32 * 127 for Q6_K.
template <int Zero>
struct Dot {
  static __m256i add(__m256i sum, __m256i weights, __m256i inputs) {
    return in_order(_mm256_add_epi16(sum, _mm256_maddubs_epi16(weights, inputs)));
  }
  static __m256i widen(__m256i sum) { return add_pairs(sum); }
};

/// One side of the instruction is unsigned, so signed weights hand their signs to the inputs.
template <>
struct Dot<0> {
  static __m256i add(__m256i sum, __m256i weights, __m256i inputs) {
    const __m256i products =
        _mm256_maddubs_epi16(_mm256_abs_epi8(weights), _mm256_sign_epi8(inputs, weights));
    return in_order(_mm256_add_epi32(sum, add_pairs(products)));
  }
  static __m256i widen(__m256i sum) { return sum; }
};

struct Avx2 {
  using Floats = xsimd::batch<float, xsimd::fma3<xsimd::avx2>>;

  static __m128i load_bits(const Half* halves) {
    return _mm_loadu_si128(reinterpret_cast<const __m128i*>(halves));
  }

  static Floats load_f16(const Half* halves) { return _mm256_cvtph_ps(load_bits(halves)); }

  static Floats load_bf16(const Half* halves) {
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(load_bits(halves)), 16));
  }

  static void store_f16(Floats values, Half* halves) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(halves),
                     _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
  }

  template <class Block>
  static FormatKernels block_kernels() {
    return BlockProduct<Avx2, Block, X86Tiles<Avx2, Block, Dot>>::kernels();
  }
};

}  // namespace

constinit const Kernels avx2_kernels = kernel_table<Avx2>;

}  // namespace carat::kernels::cpu
