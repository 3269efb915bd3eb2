// AVX2 with FMA and F16C: Intel since Haswell, AMD since Excavator.
#include "kernels/cpu/isa/x86.h"
#include "kernels/cpu/simd/table.h"

namespace carat::kernels::cpu {
namespace {

Ints8 add_pairs(__m256i words) { return ints(_mm256_madd_epi16(words, _mm256_set1_epi16(1))); }

/// Sums stay in 16 bits for a whole group; see WeightTile.
struct NarrowDot {
  static constexpr int bias = 0;
  static Ints8 add(Ints8 sum, Ints8 weights, Ints8 inputs) {
    return in_order(
        ints(_mm256_add_epi16(raw(sum), _mm256_maddubs_epi16(raw(weights), raw(inputs)))));
  }
  static Ints8 widen(Ints8 sum) { return add_pairs(raw(sum)); }
};

/// One side of the instruction is unsigned, so signed weights hand their signs to the inputs.
struct SignedDot {
  static constexpr int bias = 0;
  static Ints8 add(Ints8 sum, Ints8 weights, Ints8 inputs) {
    return in_order(sum +
                    add_pairs(_mm256_maddubs_epi16(_mm256_abs_epi8(raw(weights)),
                                                   _mm256_sign_epi8(raw(inputs), raw(weights)))));
  }
  static Ints8 widen(Ints8 sum) { return sum; }
};

struct Avx2 : X86 {
  template <bool Signed>
  using Dot = std::conditional_t<Signed, SignedDot, NarrowDot>;
};

}  // namespace

constinit const Kernels avx2_kernels = kernel_table<Avx2>;

}  // namespace carat::kernels::cpu
