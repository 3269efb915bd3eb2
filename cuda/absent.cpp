// Stands in for the rest of this folder in a build without the CUDA toolkit.
#include "carat/error.h"
#include "cuda/backend.h"
#include "cuda/dense/backend.h"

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

kernels::Footprint footprint(const kernels::dense::Program& /*program*/) { refuse(); }

std::unique_ptr<kernels::dense::Backend> make_backend(const kernels::dense::Program& /*program*/) {
  refuse();
}

}  // namespace carat::cuda
