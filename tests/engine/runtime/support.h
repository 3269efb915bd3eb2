// The runtime below the public API.
#pragma once

#include <array>
#include <utility>
#include <vector>

#include "engine/runtime/loaded_model.h"
#include "tests/engine/each_target.h"

namespace carat::test {

/// Computes the pending tokens of a sequence, as a feed does.
inline void compute(StepLoop& loop, SequenceState& sequence) {
  Job job = {&sequence};
  loop.run(std::array{&job}, {});
}

/// A step loop on a placement that the test has chosen.
struct BareLoop {
  BareLoop(const Weights& weights, PlacementOption placement)
      : runner(std::move(placement)), encoder(weights.config, {}), loop(runner, runner, encoder) {}

  ModelRunner runner;
  EncoderCache encoder;
  StepLoop loop;
};

/// The end tokens are banned, so that an answer is as long as it may be.
inline Sampling greedy_without_end() {
  return {.temperature = 0, .logit_bias = {{1, -100}, {50, -100}, {106, -100}}};
}

}  // namespace carat::test
