#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "carat/model.h"
#include "kernels/backend.h"
#include "kernels/split/plan.h"

namespace carat {

/// A device, as far as fitting a model into it goes.
struct Hardware {
  std::string name;
  std::size_t bytes = 0;  ///< for all that `footprint` counts, and the KV cache
  int preferred_batch = 0;
  std::function<kernels::Footprint(const kernels::Program&)> footprint;
  std::function<std::unique_ptr<kernels::Backend>(const kernels::Program&)> make_backend;
  int threads = 0;  ///< of the host
};

struct Machine {
  Hardware host;
  std::optional<Hardware> gpu = {};

  const Hardware& operator[](kernels::split::Side side) const {
    return side == kernels::split::host ? host : gpu.value();
  }
};

/// These throw Error if the options name kernels that the device lacks, or if there is no GPU.
Hardware host_hardware(const LoadOptions& options);
Hardware gpu_hardware(const LoadOptions& options);

}  // namespace carat
