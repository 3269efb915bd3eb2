// Whatever vectors every processor of the target architecture has, such as SSE2 or NEON.
#include <cstdint>
#include <cstring>

#include "kernels/cpu/isa/paired.h"
#include "kernels/cpu/simd/table.h"

namespace carat::kernels::cpu {
namespace {

//   f16   | sign | exponent: 5, bias 15  | fraction: 10 |
//   f32   | sign | exponent: 8, bias 127 | fraction: 10 + 13 |
constexpr int extra_fraction_bits = 13;
constexpr std::int32_t extra_bias = (127 - 15) << 23;
constexpr std::int32_t f16_infinity = 0x7c00;
constexpr std::int32_t f16_smallest_normal = 0x0400;

Half round_to_f16(float value) {
  const auto sign = with_bits_of<std::uint32_t>(value) >> 16 & 0x8000;
  const auto bits = with_bits_of<std::int32_t>(value) & INT32_MAX;
  const auto magnitude = with_bits_of<float>(bits);
  if (!(magnitude < 0x1p16F)) return sign | f16_infinity | (bits > 0x7f800000 ? 0x200 : 0);
  // Floats next to 0.5 are spaced as f16's subnormals are, so the addition does the rounding.
  if (magnitude < 0x1p-14F) return sign | (with_bits_of<std::int32_t>(magnitude + 0.5F) & 0x7ff);
  const std::int32_t to_even = 0xfff + (bits >> extra_fraction_bits & 1);
  return sign | (bits - extra_bias + to_even) >> extra_fraction_bits;
}

// Whatever flags the whole build was given, this path keeps to four lanes.
#ifdef __x86_64__
using Baseline = xsimd::sse2;
#else
using Baseline = xsimd::default_arch;
#endif

struct Portable {
  using Floats = xsimd::batch<float, Baseline>;
  using Ints = xsimd::batch<std::int32_t, Baseline>;
  using Eight = PairedEight<Portable>;

  static constexpr int band_vectors = 2;
  static constexpr int band_weight_rows = 1;

  /// Multiplies the even bytes, then the odd ones, as 16-bit words. Narrow sums stay in those.
  template <ByteRange range>
  struct Dot {
    static constexpr int bias = 0;
    using Words = Simd<std::uint16_t, 8>;

    static Ints4 add(Ints4 sum, Ints4 weights, Ints4 inputs) {
      const Words products = odd(weights << 8) * odd(inputs << 8) + odd(weights) * odd(inputs);
      if constexpr (range != ByteRange::narrow)
        return sum + add_pairs(with_bits_of<Ints4>(products));
      return with_bits_of<Ints4>(with_bits_of<Words>(sum) + products);
    }
    static Ints4 widen(Ints4 sum) { return range == ByteRange::narrow ? add_pairs(sum) : sum; }

    static Words odd(Ints4 bytes) {
      return with_bits_of<Words>(with_bits_of<Simd<std::int16_t, 8>>(bytes) >> 8);
    }
    static Ints4 add_pairs(Ints4 words) { return (words << 16 >> 16) + (words >> 16); }
  };

  static Ints load_bits(const Half* halves) {
    std::int32_t bits[Ints::size];
    for (std::size_t i = 0; i < Ints::size; ++i) bits[i] = halves[i];
    return Ints::load_unaligned(bits);
  }

  static Floats load_f16(const Half* halves) {
    const Ints bits = load_bits(halves);
    const Ints magnitude = bits & Ints(0x7fff);
    const Ints normal = (magnitude << extra_fraction_bits) + Ints(extra_bias);
    const Ints subnormal = with_bits_of<Ints>(xsimd::to_float(magnitude) * 0x1p-24F);
    Ints wide = xsimd::select(magnitude < Ints(f16_smallest_normal), subnormal, normal);
    wide = xsimd::select(magnitude < Ints(f16_infinity), wide, normal + Ints(extra_bias));
    return with_bits_of<Floats>(wide | (bits ^ magnitude) << 16);
  }

  static Floats load_bf16(const Half* halves) {
    return with_bits_of<Floats>(load_bits(halves) << 16);
  }

  static void store_f16(Floats values, Half* halves) {
    for (std::size_t i = 0; i < Floats::size; ++i) halves[i] = round_to_f16(values.get(i));
  }

  static Floats4 fma(Floats4 a, Floats4 b, Floats4 c) { return a * b + c; }

  /// Inlined into every loop over a codebook or a grid, this would triple the time to compile.
  [[gnu::noinline]] static Ints4 look_up(Codebook codebook, Ints4 codes) {
    const auto table =
        with_bits_of<Simd<std::uint8_t, 16>>(Simd<std::uint64_t, 2>{codebook.low, codebook.high});
    auto bytes = with_bits_of<Simd<std::uint8_t, 16>>(codes);
    for (int i = 0; i < 16; ++i) bytes[i] = table[bytes[i]];
    return with_bits_of<Ints4>(bytes);
  }
};

}  // namespace

constinit const Kernels portable_kernels = kernel_table<Portable>;

}  // namespace carat::kernels::cpu
