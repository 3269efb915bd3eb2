#pragma once

#include <vector>

#include "kernels/program.h"
#include "kernels/split/plan.h"

namespace carat {

struct Weights;

/// The GPU's share of a model. With any layer it has the input, and with all of them the head.
struct Division {
  int gpu_layers = 0;         ///< the first so many
  int gpu_expert_layers = 0;  ///< the first so many of those have their experts there too
};

struct GraphOptions {
  int batch = 0;            ///< the most rows in one run
  int wanted = 0;           ///< the most of those with logits
  bool all_layers = false;  ///< computes every row up to the head, wanted or not
  Division division = {};
};

struct Graph {
  kernels::Program program;
  std::vector<kernels::split::Side> sides;  ///< of each step
  kernels::Buffer logits;
};

/// The forward pass of Gemma 4 as steps that any backend can run.
Graph lower(const Weights& weights, const GraphOptions& options);

}  // namespace carat
