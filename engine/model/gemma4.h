#pragma once

#include <cstdint>
#include <vector>

#include "kernels/ops.h"
#include "kernels/split/plan.h"

namespace carat {

struct Weights;

/// The GPU's share of a model. With any layer it has the input, and with all of them the head.
struct OffloadSplit {
  int gpu_layers = 0;         ///< the first so many
  int gpu_expert_layers = 0;  ///< the first so many of those have their experts there too
};

struct GraphOptions {
  int batch = 0;            ///< the most rows in one run
  int num_outputs = 0;      ///< the most of those with logits
  bool all_layers = false;  ///< computes every row up to the head, wanted or not
  OffloadSplit division = {};
  int whole_rows = 0;  ///< the most that may have to go in one run, whatever `batch` is
  int page_tokens = kernels::Program().page_tokens;
};

/// The entries of the program. There is an assistant's only if the weights include one.
enum class Pass : std::uint8_t { model, assistant };

/// The buffers of a pass that the engine writes and reads.
struct Ports {
  kernels::Buffer
      vectors;  ///< an image's embeddings, or the hidden state that an assistant follows
  kernels::Buffer
      hidden;  ///< the model's before its last norm, or the assistant's guess at it after
  kernels::Buffer logits;
};

struct Graph {
  kernels::Program program;
  std::vector<kernels::split::Side> sides;  ///< of each step
  std::vector<Ports> passes;
  int batch = 0;
};

/// The forward pass of Gemma 4 as steps that any backend can run.
Graph lower(const Weights& weights, const GraphOptions& options);

/// Makes every step a stage of its own. Throws Error if they are not all on one device.
void separate_ops(Graph& graph);

}  // namespace carat
