#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "carat/model.h"
#include "carat/sequence.h"

namespace carat::cli {

/// One thing to time. Exactly one of `prompt` and `generated` is above zero.
struct Workload {
  int prompt = 0;     ///< tokens fed at once
  int generated = 0;  ///< tokens fed `step` at a time
  int depth = 0;      ///< tokens in the cache beforehand
  int streams = 1;    ///< sequences that do all this in shared batches
  int step = 1;
  Logits logits = Logits::last;  ///< wanted of each feed
  /// If set, tokens are sampled, and this share of the drafted ones is right: see Replay.
  std::optional<double> acceptance = {};
  std::optional<int> draft = {};

  int tokens() const { return prompt + generated; }
};

/// Such as "tg128 @ d512".
std::string test_name(const Workload& workload);

/// Fails now, not after minutes spent on the tests that do fit.
void require_room(std::span<const Workload> workloads, int context);

/// Warms up, then returns each repetition's tokens a second, summed over the streams.
std::vector<double> measure(const Model& model, const Workload& workload, int repetitions);

}  // namespace carat::cli
