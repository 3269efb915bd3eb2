// Stands in for the rest of this folder in a build without the CUDA toolkit.
#include "carat/error.h"
#include "cuda/backend.h"
#include "cuda/encoder/backend.h"

namespace carat::cuda {
namespace {

[[noreturn]] void refuse() { throw Error("this build of carat has no CUDA support"); }

}  // namespace

Gpu find_gpu() { refuse(); }

kernels::Footprint footprint(const kernels::Program& /*program*/, const Options& /*options*/) {
  refuse();
}

std::unique_ptr<kernels::Backend> make_backend(const kernels::Program& /*program*/,
                                               const Options& /*options*/) {
  refuse();
}

kernels::Footprint footprint(const kernels::encoder::Program& /*program*/) { refuse(); }

std::unique_ptr<kernels::encoder::Backend> make_backend(
    const kernels::encoder::Program& /*program*/) {
  refuse();
}

}  // namespace carat::cuda
