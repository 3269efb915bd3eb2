// Where a model runs, and with how much memory.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "carat/model.h"
#include "engine/kv/page_table.h"
#include "engine/memory/machine.h"
#include "engine/model/gemma4.h"
#include "engine/model/weights.h"

namespace carat {

/// The file's tensors, by what the host does with them.
struct MappedWeights {
  std::vector<std::span<const std::byte>> resident = {};
  std::vector<std::span<const std::byte>> lazy = {};
  std::vector<std::span<const std::byte>> uploaded = {};  ///< read once, for the GPU
};

struct Placement {
  ModelInfo info;
  Graph graph;
  PageGeometry geometry;
  PageBudget budget;
  Machine machine;
  MappedWeights mapped;

  /// It refers to `graph`.
  std::unique_ptr<kernels::Backend> make_backend() const;
};

/// Room for this much is made before a larger batch under a budget, since whoever sets one cares
/// for memory first; before one more layer of a model that is split anyway; and before a companion.
inline constexpr int ample_context = 32768;

/// Settles the GPU's share, the batch and the context. Throws Error, with the numbers, if the model
/// does not fit. On a machine with a GPU, only `gpu_layers` can leave that idle.
Placement fit(const Weights& weights, const LoadOptions& options, const Machine& machine);

/// Something that runs beside the model, on one device.
struct Companion {
  std::string name;  ///< for a notice; empty if it may never be needed
  std::size_t MemoryPlan::*part = nullptr;
  /// What it would take of a device of the machine. It may throw Error if that is too much.
  std::function<std::size_t(Device, const Machine&)> bytes_on;
};

/// The same with room for the companions, which the plans then show. Each in turn gets the GPU if
/// the whole model and an ample context still fit there; one that may never be needed, only if it
/// also costs no speed.
Placement fit(const Weights& weights, const LoadOptions& options, const Machine& machine,
              std::span<const Companion> companions);

/// Calls `use` with a placement on the devices that the options ask for, and gives a notice of any
/// work that falls to the CPU unasked. If the device is `automatic` and the GPU fails, even within
/// `use`, it does the same for the CPU alone.
void place(const Weights& weights, const LoadOptions& options,
           const std::function<void(Placement)>& use,
           const std::function<Hardware(const LoadOptions&)>& find_gpu = gpu_hardware,
           std::span<const Companion> companions = {});

}  // namespace carat
