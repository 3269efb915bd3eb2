#pragma once

#include <memory>
#include <string>
#include <vector>

#include "kernels/backend.h"

namespace carat::cuda {

struct Options {
  std::string isa = "auto";  ///< "auto" or one of Gpu::instruction_sets
};

/// The batch size at which prompts run fastest without needless scratch memory.
inline constexpr int preferred_rows = 2048;

struct Gpu {
  std::string name;
  std::size_t free_bytes = 0;
  std::vector<std::string> instruction_sets;  ///< the kernel families that it runs, fastest first
};

/// The first visible GPU. Throws Error, saying why, if there is none that carat can use.
Gpu find_gpu();

/// Device memory only: tables that are merely gathered stay on the host.
kernels::Footprint footprint(const kernels::Program& program, const Options& options);

std::unique_ptr<kernels::Backend> make_backend(const kernels::Program& program,
                                               const Options& options);

/// Whether a backend from `make_backend` has loaded cuBLAS, which its first long batch tries.
bool has_cublas(const kernels::Backend& backend);

}  // namespace carat::cuda
