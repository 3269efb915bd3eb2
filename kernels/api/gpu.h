// What the Backend interface does not offer, and so needs the CUDA toolkit here.
#pragma once

#include "kernels/api/runner.h"

namespace carat::kernels {

/// How `backend` has just rounded a product of so many rows.
Rounding gpu_rounding(const Backend& backend, const std::string& isa, Format format, int rows);

std::unique_ptr<Selector> make_gpu_selector(int vocabulary, int count, const Options& options);

}  // namespace carat::kernels
