// Runs the vision and audio encoders' programs on the GPU.
#pragma once

#include <memory>

#include "cuda/backend.h"
#include "kernels/encoder_ops.h"

namespace carat::cuda {

/// Device memory. It is the same on every card, and needs none to be present.
kernels::Footprint footprint(const kernels::encoder::Program& program);

/// Copies the weights to the first visible GPU.
std::unique_ptr<kernels::encoder::Backend> make_backend(const kernels::encoder::Program& program,
                                                        const Options& options);

}  // namespace carat::cuda
