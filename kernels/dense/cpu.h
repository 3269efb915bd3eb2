// Dense programs on the CPU, in f32 throughout.
#pragma once

#include <memory>

#include "kernels/cpu/backend.h"
#include "kernels/dense/program.h"

namespace carat::kernels::cpu {

Footprint footprint(const dense::Program& program, const Options& options);

/// It uses the weights where they lie, and has scratch memory only while it runs.
std::unique_ptr<dense::Backend> make_backend(const dense::Program& program, const Options& options);

}  // namespace carat::kernels::cpu
