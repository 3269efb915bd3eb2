#pragma once

#include "kernels/program.h"

namespace carat {

struct Weights;

struct GraphOptions {
  int batch = 0;            ///< the most rows in one run
  int wanted = 0;           ///< the most of those with logits
  bool all_layers = false;  ///< computes every row up to the head, wanted or not
};

struct Graph {
  kernels::Program program;
  kernels::Buffer logits;
};

/// The forward pass of Gemma 4 as steps that any backend can run.
Graph lower(const Weights& weights, const GraphOptions& options);

}  // namespace carat
