// AVX-512 with VNNI: Intel since Ice Lake, AMD since Zen 4. Decode unpacks Q4_0 and Q6_K in 512
// bits. All other unpacking, and one-row matmuls of the other formats, use 256.
#include "kernels/cpu/isa/x86.h"
#include "kernels/cpu/simd/table.h"

namespace carat::kernels::cpu {
namespace {

using Ints16 = Simd<std::int32_t, 16>;
using Floats16 = Simd<float, 16>;

struct Avx512 {
  using Floats = xsimd::batch<float, xsimd::avx512bw>;
  using Eight = X86Eight;

  /// Twelve integer sums, twelve float sums, three operands and a weight take 28 of 32 registers,
  /// and seven loads feed twelve products.
  static constexpr int band_vectors = 3;
  static constexpr int band_weight_rows = 4;

  template <ByteRange range>
  struct Dot {
    static constexpr int bias = range == ByteRange::signed_bytes ? 128 : 0;
    static Ints8 add(Ints8 sum, Ints8 weights, Ints8 inputs) {
      return ints(_mm256_dpbusd_epi32(raw(sum), raw(weights), raw(inputs)));
    }
    // With the intrinsic, GCC 12 copies each sum to another register and back.
    static Ints16 add(Ints16 sum, Ints16 weights, Ints16 inputs) {
      asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(inputs));
      return sum;
    }
    static auto widen(auto sum) { return sum; }
  };

  static Ints16 join(Ints8 low, Ints8 high) {
    return reinterpret_cast<Ints16>(
        _mm512_inserti32x8(_mm512_castsi256_si512(raw(low)), raw(high), 1));
  }
  static Floats16 join(Eight::Floats low, Eight::Floats high) {
    return _mm512_insertf32x8(_mm512_castps256_ps512(low), high, 1);
  }
  static Ints16 twice(const Ints8& eight) {
    return reinterpret_cast<Ints16>(_mm512_broadcast_i32x8(raw(eight)));
  }
  static Floats16 twice(const Eight::Floats& eight) { return _mm512_broadcast_f32x8(eight); }

  static Floats load_f16(const Half* halves) {
    return _mm512_cvtph_ps(raw(load_as<Ints8>(halves)));
  }

  static Floats load_bf16(const Half* halves) {
    const __m512i wide = _mm512_cvtepu16_epi32(raw(load_as<Ints8>(halves)));
    return _mm512_castsi512_ps(_mm512_slli_epi32(wide, 16));
  }

  static void store_f16(Floats values, Half* halves) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(halves),
                        _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
  }

  static Eight::Floats fma(Eight::Floats a, Eight::Floats b, Eight::Floats c) {
    return X86::fma(a, b, c);
  }
  static Floats16 fma(Floats16 a, Floats16 b, Floats16 c) { return _mm512_fmadd_ps(a, b, c); }
};

}  // namespace

constinit const Kernels avx512_kernels = kernel_table<Avx512>;

}  // namespace carat::kernels::cpu
