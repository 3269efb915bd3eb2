// Dense programs on the GPU.
#pragma once

#include <memory>

#include "kernels/backend.h"
#include "kernels/dense/program.h"

namespace carat::cuda {

/// Device memory. It is the same on every card, and needs none to be present.
kernels::Footprint footprint(const kernels::dense::Program& program);

/// Copies the weights to the first visible GPU.
std::unique_ptr<kernels::dense::Backend> make_backend(const kernels::dense::Program& program);

}  // namespace carat::cuda
