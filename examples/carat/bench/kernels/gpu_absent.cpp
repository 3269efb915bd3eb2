// Stands in for gpu_machine.cpp in a build without the CUDA toolkit.
#include "examples/carat/bench/kernels/machine.h"

namespace carat::cli::trials {

void measure_gpu(Machine& /*machine*/, const Settings& /*settings*/) {
  throw Error("this build of carat has no CUDA support");
}

}  // namespace carat::cli::trials
