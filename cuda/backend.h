#pragma once

#include <memory>
#include <string>

#include "kernels/backend.h"

namespace carat::cuda {

struct Options {
  std::string isa = "auto";  ///< "auto" or one of the device's instruction_sets
};

/// Device memory only: tables that are merely gathered stay on the host.
kernels::Footprint footprint(const kernels::Program& program, const Options& options);

std::unique_ptr<kernels::Backend> make_backend(const kernels::Program& program,
                                               const Options& options);

/// Whether a backend from `make_backend` has loaded cuBLAS, which its first long batch tries.
bool has_cublas(const kernels::Backend& backend);

}  // namespace carat::cuda
