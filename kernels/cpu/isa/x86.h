// What the instruction sets from AVX2 on have in common.
#pragma once

#include <immintrin.h>

#include "kernels/blocks.h"
#include "kernels/cpu/simd/eight.h"

namespace carat::kernels::cpu {
namespace {  // NOLINT(cert-dcl59-cpp): see eight.h

using Ints8 = Simd<std::int32_t, 8>;

inline __m256i raw(Ints8 ints) { return reinterpret_cast<__m256i>(ints); }
inline Ints8 ints(__m256i raw) { return reinterpret_cast<Ints8>(raw); }

inline __m128i load_16(const void* bytes) {
  return _mm_loadu_si128(static_cast<const __m128i*>(bytes));
}

/// Fixes the order of a chain of additions. Compilers otherwise regroup it into a tree, which needs
/// more registers than there are.
template <class Ints>
Ints in_order(Ints sum) {
  asm("" : "+v"(sum));
  return sum;
}

struct X86Eight {
  using Ints = Ints8;
  using Floats = Simd<float, 8>;

  static Ints load_halves(const void* low, const void* high) {
    return ints(_mm256_set_m128i(load_16(high), load_16(low)));
  }

  static Ints widen_bytes(std::uint64_t bytes) {
    return ints(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(static_cast<long long>(bytes))));
  }
  static Ints widen_pairs(const void* pairs) { return ints(_mm256_cvtepu16_epi32(load_16(pairs))); }

  template <int Stride>
  static Floats gather_f16(const void* first) {
    const auto* bytes = static_cast<const std::byte*>(first);
    const auto half = [&](int i) { return load_as<std::int16_t>(bytes + i * Stride); };
    if constexpr (Stride % 16 == 2) {
      // A load that starts 2 i bytes before half i has it in place i, and blends do the rest.
      const auto pair = [&](int i) {
        const std::byte* low = bytes + i * (Stride - 2);
        return raw(Stride == 18 ? load_as<Ints>(low) : load_halves(low, low + Stride - 2));
      };
      const __m256i mixed = _mm256_blend_epi32(_mm256_blend_epi32(pair(0), pair(2), 0x22),
                                               _mm256_blend_epi32(pair(4), pair(6), 0x88), 0xcc);
      return _mm256_cvtph_ps(
          _mm_blend_epi16(_mm256_castsi256_si128(mixed), _mm256_extracti128_si256(mixed, 1), 0xaa));
    }
    return _mm256_cvtph_ps(
        _mm_setr_epi16(half(0), half(1), half(2), half(3), half(4), half(5), half(6), half(7)));
  }

  /// Broadcasts and blends. The gather instruction is no faster on Zen, and several times slower on
  /// Intel's processors up to Tiger Lake since their microcode update for Downfall.
  static Ints gather(auto word_of) {
    const auto word = [&](int lane) { return _mm256_set1_epi32(word_of(lane)); };
    const auto pair = [&](int lane) {
      return _mm256_blend_epi32(word(lane), word(lane + 1), 0xaa);
    };
    return ints(_mm256_blend_epi32(_mm256_blend_epi32(pair(0), pair(2), 0xcc),
                                   _mm256_blend_epi32(pair(4), pair(6), 0xcc), 0xf0));
  }

  static Ints look_up(Codebook codebook, Ints codes) {
    const auto low = static_cast<long long>(codebook.low);
    const auto high = static_cast<long long>(codebook.high);
    return ints(_mm256_shuffle_epi8(_mm256_setr_epi64x(low, high, low, high), raw(codes)));
  }

  static Ints quantise(const float* input, float factor) {
    const auto eight = [&](int i) {
      return _mm256_cvtps_epi32(_mm256_loadu_ps(input + i) * factor);
    };
    const __m256i packed = _mm256_packs_epi16(_mm256_packs_epi32(eight(0), eight(8)),
                                              _mm256_packs_epi32(eight(16), eight(24)));
    // Packing works within 128-bit halves; this puts the columns back in order.
    return ints(_mm256_permutevar8x32_epi32(packed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
  }
};

/// An Isa with 256-bit registers, but for its dot product.
struct X86 {
  using Floats = xsimd::batch<float, xsimd::fma3<xsimd::avx2>>;
  using Eight = X86Eight;

  /// Six integer sums, six float sums and four temporaries fill sixteen registers.
  static constexpr int band_vectors = 6;
  static constexpr int band_weight_rows = 1;

  static Floats load_f16(const Half* halves) { return _mm256_cvtph_ps(load_16(halves)); }

  static Floats load_bf16(const Half* halves) {
    return with_bits_of<Floats>(Eight::widen_pairs(halves) << 16);
  }

  static void store_f16(Floats values, Half* halves) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(halves),
                     _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
  }

  static Eight::Floats fma(Eight::Floats a, Eight::Floats b, Eight::Floats c) {
    return _mm256_fmadd_ps(a, b, c);
  }
};

}  // namespace
}  // namespace carat::kernels::cpu
