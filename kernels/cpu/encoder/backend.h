// Runs the encoders' programs on the CPU, in f32 throughout.
#pragma once

#include <memory>

#include "kernels/cpu/backend.h"
#include "kernels/encoder_ops.h"

namespace carat::kernels::cpu {

Footprint footprint(const encoder::Program& program, const Options& options);

/// It uses the weights where they lie, and has scratch memory only while it runs.
std::unique_ptr<encoder::Backend> make_backend(const encoder::Program& program,
                                               const Options& options);

}  // namespace carat::kernels::cpu
