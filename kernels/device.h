// The device interface: what the engine asks of a CPU or a GPU, and all that it knows of a GPU.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/backend.h"
#include "kernels/encoder_ops.h"

namespace carat::kernels {

struct ComputeDevice {
  std::string name;
  std::size_t bytes = 0;    ///< free for all that the footprints count, and for the KV cache
  int preferred_batch = 0;  ///< at which prefill is fastest, without needless scratch memory
  /// The most rows of a batch that are worth giving logits. Each takes 1 MiB.
  int preferred_outputs = 64;

  /// The memory that a backend for the program would take, and that backend.
  std::function<Footprint(const Program&)> footprint;
  std::function<std::unique_ptr<Backend>(const Program&)> make_backend;

  /// The same for an encoder's program.
  std::function<Footprint(const encoder::Program&)> encoder_footprint = {};
  std::function<std::unique_ptr<encoder::Backend>(const encoder::Program&)> make_encoder = {};

  std::vector<std::string> instruction_sets = {};  ///< the kernel families it runs, fastest first
  int threads = 0;                                 ///< for a CPU, how many its backends use
};

struct GpuOptions {
  std::string isa = "auto";  ///< the kernel family: "auto" or one of the `instruction_sets`
  int threads = 1;           ///< that copy weights and embedding rows from the mapped file
  std::function<void(std::string_view)> on_notice = {};
  OnOpTimed on_op_timed = {};  ///< if set, the backends time each op
};

/// Opens the first visible GPU, or throws Error to say why there is none that carat can use.
///
/// A GPU backend implements this one function, and the build links one: see cuda/.
ComputeDevice open_gpu(const GpuOptions& options = {});

}  // namespace carat::kernels
