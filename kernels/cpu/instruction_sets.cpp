#include "kernels/cpu/instruction_sets.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "kernels/cpu/system.h"

namespace carat::kernels::cpu {

#ifdef __x86_64__
namespace {

/// Not every compiler knows this one by name.
bool has_avx_vnni() {
  unsigned features = 0;
  unsigned unused = 0;
  return __get_cpuid_count(7, 1, &features, &unused, &unused, &unused) != 0 &&
         (features & bit_AVXVNNI) != 0;
}

}  // namespace
#endif

std::vector<InstructionSet> supported_sets() {
  std::vector<InstructionSet> sets;
#if defined(__x86_64__)
  // Every processor with these two has F16C; every one with VNNI and BW has the rest of AVX-512.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw"))
      sets.push_back({"avx512", &avx512_kernels});
    if (has_avx_vnni()) sets.push_back({"avx-vnni", &avx_vnni_kernels});
    sets.push_back({"avx2", &avx2_kernels});
  }
#elif defined(__aarch64__)
  if (has_arm_dot_product()) sets.push_back({"neon", &neon_kernels});
#endif
  sets.push_back({"portable", &portable_kernels});
  return sets;
}

}  // namespace carat::kernels::cpu
