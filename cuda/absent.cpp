// Stands in for the rest of this folder in a build without the CUDA toolkit.
#include "carat/error.h"
#include "kernels/device.h"

namespace carat::kernels {

ComputeDevice open_gpu(const GpuOptions& /*options*/) {
  throw Error("this build of carat has no CUDA support");
}

}  // namespace carat::kernels
