// AVX2 with the byte dot product: Intel's laptops and desktops since Alder Lake.
#include "kernels/cpu/isa/x86.h"
#include "kernels/cpu/simd/table.h"

namespace carat::kernels::cpu {
namespace {

struct AvxVnni : X86 {
  template <ByteRange range>
  struct Dot {
    static constexpr int bias = range == ByteRange::signed_bytes ? 128 : 0;
    static Ints8 add(Ints8 sum, Ints8 weights, Ints8 inputs) {
      return ints(_mm256_dpbusd_avx_epi32(raw(sum), raw(weights), raw(inputs)));
    }
    static Ints8 widen(Ints8 sum) { return sum; }
  };
};

}  // namespace

constinit const Kernels avx_vnni_kernels = kernel_table<AvxVnni>;

}  // namespace carat::kernels::cpu
