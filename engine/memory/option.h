#pragma once

#include <array>

#include "engine/memory/placement.h"

namespace carat {

/// The sizes that trade memory for speed.
struct Sizes {
  int batch = 0;
  int num_outputs = 0;
  int pins = PageGeometry().pins;
};

/// The rows that are reserved whatever the batch, for an image that must go in one run.
int whole_rows(const Weights& weights, const LoadOptions& options);

/// One way to run a model, and the memory that follows from it on each device.
class PlacementOption {
 public:
  using Side = kernels::split::Side;

  /// The weights and the machine outlive it.
  PlacementOption(const Weights& weights, const Machine& machine, OffloadSplit division,
                  Sizes sizes, const LoadOptions& options);

  Sizes sizes() const { return sizes_; }

  bool fits(int context) const;

  /// What it needs and what there is, on a device that it does not fit.
  std::string shortage(int context) const;

  /// With the longest context that fits, from `most` down to `least`, which does.
  Placement settle(int least, int most) &&;

 private:
  /// What does not depend on the context.
  struct Share {
    MemoryPlan memory;
    std::array<std::size_t, kernels::max_pools> page_bytes = {};
    std::size_t room = 0;  ///< for all but the lazy tables
  };

  PageGeometry geometry(int context) const;
  MemoryPlan memory(Side side, int context) const;
  std::size_t needed(Side side, int context) const;
  PageBudget budget(int context) const;

  const Weights* weights_;
  const Machine* machine_;
  OffloadSplit division_;
  Sizes sizes_;
  Graph graph_;
  MappedWeights mapped_;
  std::array<Share, kernels::split::sides.size()> shares_;
};

}  // namespace carat
