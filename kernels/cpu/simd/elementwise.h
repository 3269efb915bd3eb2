// The elementwise kernels: RMSNorm's two halves, residual addition, GeGLU, the soft cap and RoPE.
#pragma once

#include "kernels/cpu/simd/vector.h"
#include "kernels/format.h"

namespace carat::kernels::cpu {

template <class Isa>
struct Elementwise {
  using Floats = typename Isa::Floats;
  static constexpr int step = lanes<Isa>;

  static Floats load(const float* x) { return Floats::load_unaligned(x); }

  static float sum_of_squares(const float* x, int count) {
    constexpr int chains = dimension_multiple / step;
    Floats sums[chains];
    for (Floats& sum : sums) sum = Floats(0.0F);
    for (int i = 0; i < count; i += dimension_multiple) {
      for (int chain = 0; chain < chains; ++chain) {
        const Floats value = load(x + i + chain * step);
        sums[chain] = fused<Isa>(value, value, sums[chain]);
      }
    }
    for (int chain = 1; chain < chains; ++chain) sums[0] += sums[chain];
    return sum_lanes<Isa>(sums[0]);
  }

  static void scale(const float* x, float factor, const float* weights, int count, float* output) {
    for (int i = 0; i < count; i += step) {
      const Floats scaled = load(x + i) * factor;
      (weights != nullptr ? scaled * load(weights + i) : scaled).store_unaligned(output + i);
    }
  }

  static void add(const float* x, float factor, const float* y, float scale, int count,
                  float* output) {
    for (int i = 0; i < count; i += step)
      (fused<Isa>(load(x + i), Floats(factor), load(y + i)) * scale).store_unaligned(output + i);
  }

  // 0.5 (1 + tanh(u)) = 1 / (1 + exp(-2 u))
  [[gnu::flatten]] static void geglu(float* x, const float* factors, int count) {
    constexpr float linear = -2 * 0.7978845608F * log2_e;
    constexpr float cubic = linear * 0.044715F;
    // A gate of 2^-64 is shut, and its products are still too large to be slow subnormals.
    constexpr float limit = 64;
    for (int i = 0; i < count; i += step) {
      const Floats value = load(x + i);
      const Floats exponent = value * fused<Isa>(value * value, Floats(cubic), Floats(linear));
      const Floats power = power_of_two<Isa>(xsimd::clip(exponent, Floats(-limit), Floats(limit)));
      (value / (power + 1.0F) * load(factors + i)).store_unaligned(x + i);
    }
  }

  [[gnu::flatten]] static void soft_cap(float* x, float cap, int count) {
    for (int i = 0; i < count; i += step)
      (xsimd::tanh(load(x + i) / cap) * cap).store_unaligned(x + i);
  }

  static void rope(float* head, const float* cos_sin, int size) {
    const int half = size / 2;
    for (int i = 0; i < half; i += step) {
      const Floats cosine = load(cos_sin + i);
      const Floats sine = load(cos_sin + half + i);
      const Floats low = load(head + i);
      const Floats high = load(head + half + i);
      fused<Isa>(-high, sine, low * cosine).store_unaligned(head + i);
      fused<Isa>(low, sine, high * cosine).store_unaligned(head + half + i);
    }
  }
};

}  // namespace carat::kernels::cpu
