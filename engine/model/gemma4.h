// Gemma 4's forward pass as a graph of ops that any backend can run.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "carat/model.h"
#include "kernels/backend.h"
#include "kernels/split/plan.h"

namespace carat {

struct Weights;

/// What is offloaded to the GPU. It has the embedding if it has any layer, and the LM head if it
/// has them all.
struct OffloadSplit {
  int gpu_layers = 0;         ///< how many of the first layers run on the GPU
  int gpu_expert_layers = 0;  ///< how many of the first of those have their MoE experts there too
  /// Op offload: the GPU has every layer's attention and KV cache, so that the other ops have no
  /// state. It runs those too for a large batch, and streams their weights in.
  bool op_offload = false;
};

struct GraphOptions {
  int batch = 0;            ///< the most rows in one batch
  int num_outputs = 0;      ///< the most rows of a batch that get logits
  bool all_layers = false;  ///< computes every row up to the LM head, even if it gets no logits
  OffloadSplit offload = {};
  int image_rows = 0;  ///< the most rows that must share a batch (an image), whatever `batch` is
  int page_tokens = kernels::Program().page_tokens;
  decltype(LoadOptions::on_layer) on_layer = {};
  kernels::Format cache_format = kernels::Format::f16;
};

/// Where a batch can enter the program. The MTP drafter, which Google calls the assistant, has a
/// pass only if the weights include one.
enum class Pass : std::uint8_t { model, assistant };

/// The buffers through which the engine gives a pass its input and takes its results.
struct Ports {
  /// An image's embeddings or, for the drafter, the hidden state that it continues from.
  kernels::Buffer embeddings;
  /// The model's hidden state before the final RMSNorm, or the drafter's prediction of it after.
  kernels::Buffer hidden;
  kernels::Buffer logits;
};

struct Graph {
  kernels::Program program;
  std::vector<kernels::split::Side> sides;  ///< the device of each op
  std::vector<Ports> passes;
  int batch = 0;
  decltype(LoadOptions::on_layer) on_layer = {};
  /// With `on_layer`, maps the index of each op that writes a layer's output to that layer.
  std::map<int, int> layer_outputs = {};
};

/// Builds the graph of a model, and of its MTP drafter if it has one.
Graph build_graph(const Weights& weights, const GraphOptions& options);

/// Makes every op a stage of its own. Throws Error if they are not all on one device.
void separate_ops(Graph& graph);

/// Returns a backend for `part`, the ops of `graph` that run on `side`. If the graph has
/// `on_layer`, the backend stops after each layer to call it. `graph` must outlive the backend.
std::unique_ptr<kernels::Backend> make_observed_backend(
    const Graph& graph, kernels::split::Side side, const kernels::Program& part,
    const std::function<std::unique_ptr<kernels::Backend>(const kernels::Program&)>& make_backend);

}  // namespace carat
