#pragma once

#include <memory>

#include "kernels/device.h"

namespace carat::cuda {

using Options = kernels::GpuOptions;
struct Hardware;

/// Device memory only: tables that are merely gathered stay on the host.
kernels::Footprint footprint(const kernels::Program& program, const Hardware& hardware);

std::unique_ptr<kernels::Backend> make_backend(const kernels::Program& program,
                                               const Options& options);

/// Chooses the kernels for `hardware`, which may describe a smaller card than the one that runs
/// them.
std::unique_ptr<kernels::Backend> make_backend(const kernels::Program& program,
                                               const Hardware& hardware, const Options& options);

/// Whether a backend from `make_backend` has loaded cuBLAS, which its first long batch tries.
bool has_cublas(const kernels::Backend& backend);

}  // namespace carat::cuda
