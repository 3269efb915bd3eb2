// AVX2 with FMA and F16C: Intel since Haswell, AMD since Excavator.
#include "kernels/cpu/isa/x86.h"
#include "kernels/cpu/simd/table.h"

namespace carat::kernels::cpu {
namespace {

Ints8 add_pairs(__m256i words) { return ints(_mm256_madd_epi16(words, _mm256_set1_epi16(1))); }

struct Avx2 : X86 {
  template <ByteRange range>
  struct Dot {
    static constexpr int bias = 0;

    static Ints8 add(Ints8 sum, Ints8 weights, Ints8 inputs) {
      if constexpr (range == ByteRange::signed_bytes) {
        // One side of the instruction is unsigned, so the weights hand their signs to the inputs.
        inputs = ints(_mm256_sign_epi8(raw(inputs), raw(weights)));
        weights = ints(_mm256_abs_epi8(raw(weights)));
      }
      const __m256i pairs = _mm256_maddubs_epi16(raw(weights), raw(inputs));
      // Narrow sums stay in 16 bits for a whole group.
      return in_order(range == ByteRange::narrow ? ints(_mm256_add_epi16(raw(sum), pairs))
                                                 : sum + add_pairs(pairs));
    }
    static Ints8 widen(Ints8 sum) { return range == ByteRange::narrow ? add_pairs(raw(sum)) : sum; }
  };
};

}  // namespace

constinit const Kernels avx2_kernels = kernel_table<Avx2>;

}  // namespace carat::kernels::cpu
