// NEON with the byte dot product: Apple's processors, and Cortex since the A75.
#include <arm_neon.h>

#include "kernels/cpu/isa/paired.h"
#include "kernels/cpu/simd/table.h"

namespace carat::kernels::cpu {
namespace {

struct Neon {
  using Floats = xsimd::batch<float, xsimd::neon64>;
  using Eight = PairedEight<Neon>;

  /// Twelve integer sums, twelve float sums, two weights and the operands fill 32 registers.
  static constexpr int band_vectors = 6;
  static constexpr int band_weight_rows = 2;

  /// Both sides are signed, and unsigned weights are below 128.
  template <ByteRange range>
  struct Dot {
    static constexpr int bias = 0;
    static Ints4 add(Ints4 sum, Ints4 weights, Ints4 inputs) {
      return vdotq_s32(sum, vreinterpretq_s8_s32(weights), vreinterpretq_s8_s32(inputs));
    }
    static Ints4 widen(Ints4 sum) { return sum; }
  };

  static Floats load_f16(const Half* halves) {
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(halves)));
  }

  static Floats load_bf16(const Half* halves) {
    return vreinterpretq_f32_u32(vshll_n_u16(vld1_u16(halves), 16));
  }

  static void store_f16(Floats values, Half* halves) {
    vst1_u16(halves, vreinterpret_u16_f16(vcvt_f16_f32(values)));
  }

  static Floats4 fma(Floats4 a, Floats4 b, Floats4 c) { return vfmaq_f32(c, a, b); }

  static Ints4 look_up(Codebook codebook, Ints4 codes) {
    const uint8x16_t table = vcombine_u8(vcreate_u8(codebook.low), vcreate_u8(codebook.high));
    return vreinterpretq_s32_u8(vqtbl1q_u8(table, vreinterpretq_u8_s32(codes)));
  }
};

}  // namespace

constinit const Kernels neon_kernels = kernel_table<Neon>;

}  // namespace carat::kernels::cpu
