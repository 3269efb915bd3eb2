// Drafts with the assistant's pass of the model's own program.
#pragma once

#include <vector>

#include "engine/sampling/speculative/drafter.h"

namespace carat {

class MtpDrafter final : public Drafter {
 public:
  /// Both outlive it, and `weights` include an assistant.
  MtpDrafter(Runtime& runtime, const Weights& weights);

  DraftEstimate look(Stream& stream, int streams) override;
  Batcher* batcher() override { return &runtime_.batcher(); }
  Chunk ask(Stream& stream, Room room) override;
  std::optional<Token> answer(Stream& stream, const Chunk& chunk) override;
  void learn(bool was_right) override { odds_.record(was_right); }
  bool reads_hidden() const override { return true; }

 private:
  void normalise(std::span<const float> state);

  Runtime& runtime_;
  const Weights& weights_;
  AcceptanceRate odds_;
  std::vector<float> hidden_;  ///< what a step follows, and then what it leaves to the next
  kernels::TokenLogit best_;
};

}  // namespace carat
