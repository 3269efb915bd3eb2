// Where a model runs, and with how much memory.
#pragma once

#include <functional>
#include <string>

#include "carat/model.h"
#include "engine/graph.h"
#include "engine/sequence_pages.h"
#include "engine/weights.h"

namespace carat {

/// A device, as far as fitting a model into it goes.
struct Hardware {
  Device device = Device::cpu;
  std::string name;
  std::size_t bytes = 0;  ///< for all that `footprint` counts, and the KV cache
  int preferred_batch = 0;
  std::function<kernels::Footprint(const kernels::Program&)> footprint;
};

struct Placement {
  ModelInfo info;
  Graph graph;
  PageGeometry geometry;
  PageBudget budget;
};

/// Settles the batch and the context. Throws Error, with the numbers, if the model does not fit.
Placement fit(const Weights& weights, const LoadOptions& options, const Hardware& hardware);

/// Calls `use` with a placement on the device that the options ask for. If that is `automatic` and
/// the GPU fails, even within `use`, it gives a notice and does the same for the CPU.
void place(const Weights& weights, const LoadOptions& options,
           const std::function<void(Placement)>& use);

}  // namespace carat
