// Stands in for gpu.cpp in a build without the CUDA toolkit.
#include "kernels/api/gpu.h"

namespace carat::kernels {

Rounding gpu_rounding(const Backend& /*backend*/, const std::string& /*isa*/, Format /*format*/,
                      int /*rows*/) {
  throw Error("this build of carat has no CUDA support");
}

std::unique_ptr<Selector> make_gpu_selector(int /*vocabulary*/, int /*count*/,
                                            const Options& /*options*/) {
  throw Error("this build of carat has no CUDA support");
}

}  // namespace carat::kernels
