// The memory plan and offloading: which devices a model runs on, and with what context and batch.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "carat/model.h"
#include "engine/kv/page_table.h"
#include "engine/model/gemma4.h"
#include "engine/model/weights.h"
#include "kernels/device.h"

namespace carat {

/// These throw Error if the options name kernels that the device lacks, or if there is no GPU.
kernels::ComputeDevice host_device(const LoadOptions& options);
kernels::ComputeDevice gpu_device(const LoadOptions& options);

struct Machine {
  kernels::ComputeDevice host;
  std::optional<kernels::ComputeDevice> gpu = {};

  const kernels::ComputeDevice& operator[](kernels::split::Side side) const {
    return side == kernels::split::host ? host : gpu.value();
  }
};

/// The sizes that trade memory for speed.
struct BatchSizes {
  int batch = 0;
  int num_outputs = 0;
  int held_checkpoints = PageGeometry().held_checkpoints;
  bool swaps_checkpoints = false;  ///< whether the GPU leaves their pages to the host
};

/// The file's tensors, by what the host does with them.
struct MappedWeights {
  std::vector<std::span<const std::byte>> resident = {};
  std::vector<std::span<const std::byte>> lazy = {};      ///< only the rows that are used are read
  std::vector<std::span<const std::byte>> uploaded = {};  ///< read once, for the GPU
};

/// One way to run a model on a machine, and the memory that it takes on each device.
class PlacementOption {
 public:
  PlacementOption(const Weights& weights, Machine devices, OffloadSplit offload,
                  BatchSizes batch_sizes, const LoadOptions& options);

  bool fits(int context) const;

  /// Takes the longest context from `min` to `max` that fits, and completes `info`, `geometry` and
  /// `budget` for it. Throws Error, with the numbers, if even `min` does not fit.
  void choose_context(int min, int max);

  /// The backend refers to `graph`.
  std::unique_ptr<kernels::Backend> make_backend() const;

  Machine machine;
  BatchSizes sizes;
  Graph graph;
  MappedWeights mapped;
  ModelInfo info;
  PageGeometry geometry;
  PageBudget budget;

 private:
  using Side = kernels::split::Side;

  /// What a device holds, as far as that does not depend on the context.
  struct DeviceShare {
    MemoryPlan memory;
    std::array<std::size_t, kernels::max_pools> page_bytes = {};
    std::size_t room = 0;  ///< for all but the lazy tables
  };

  int max_pages(int pool, int context) const;
  int swapped_pages(int context) const;
  MemoryPlan memory(Side side, int context) const;
  std::size_t needed_bytes(Side side, int context) const;
  std::string describe_shortage(int context) const;
  PageBudget page_budget(int context) const;

  std::array<DeviceShare, kernels::split::sides.size()> shares_;
  std::optional<int> op_offload_batch_;
};

/// The rows that are reserved whatever the batch size, for an image that cannot be split.
int image_rows(const Weights& weights, const LoadOptions& options);

/// Returns the smallest batch for which streaming the program's streamed weights to the GPU is
/// faster than multiplying them on the CPU. It times one matmul each way, and rounds up to a power
/// of two so that loads seldom differ. The program has streamed ops.
int measure_op_offload_batch(const kernels::Program& program, const Machine& machine);

/// Room for this much context is made before one more layer of a model that is split anyway, and
/// before a companion. Under a `vram` budget, where memory matters most, it also comes before a
/// larger batch; with op offload, half as much does.
inline constexpr int ample_context = 32768;

/// Something that runs beside the model on one device: a draft model or an encoder.
struct Companion {
  std::string name;  ///< for a notice
  std::size_t MemoryPlan::*part = nullptr;
  /// The memory that it would take on a device of the machine. It may throw Error if it cannot fit.
  std::function<std::size_t(Device, const Machine&)> bytes_on;
  bool is_optional = false;  ///< it may never be needed, so it must not slow the model down
};

/// Chooses what is offloaded to the GPU, the batch size and the context. Throws Error, with the
/// numbers, if the model does not fit. If the machine has a GPU, only `gpu_layers` can leave it
/// idle.
///
/// Each companion in turn gets the GPU if the whole model and an ample context still fit there. One
/// that may never be needed gets it only if that also costs no speed.
PlacementOption fit(const Weights& weights, const LoadOptions& options, const Machine& machine,
                    std::span<const Companion> companions = {});

/// Calls `use` with the best placement on the devices that the options ask for, and gives a notice
/// of any work that falls to the CPU unasked. If the device is `automatic` and the GPU fails, even
/// within `use`, it does the same for the CPU alone.
void place(const Weights& weights, const LoadOptions& options,
           const std::function<void(PlacementOption)>& use,
           const std::function<kernels::ComputeDevice(const LoadOptions&)>& find_gpu = gpu_device,
           std::span<const Companion> companions = {});

}  // namespace carat
