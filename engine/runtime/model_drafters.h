// The drafters that run a model: Google's multi-token prediction (MTP) drafter, and a smaller
// Gemma 4. The one that needs none is in engine/sampling/speculative.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "engine/runtime/sequence_state.h"

namespace carat {

/// Drafts with a second pass of the model's own program, which reads the model's KV cache and
/// continues from its last hidden state.
class MtpDrafter final : public Drafter {
 public:
  /// Both outlive it, and `weights` include the drafter's.
  MtpDrafter(SequenceState& sequence, const Weights& weights);

  DraftEstimate estimate(std::span<const Token> tokens, int num_sequences) override;
  Chunk next_chunk(int max_rows) override;
  std::optional<Token> next_token(std::span<const Token> tokens, const Chunk& chunk) override;
  void learn(bool was_accepted) override { rate_.record(was_accepted); }
  bool reads_hidden() const override { return true; }

 private:
  void apply_final_norm(std::span<const float> state);

  SequenceState& sequence_;
  const Weights& weights_;
  AcceptanceRate rate_;
  std::vector<float> hidden_;  ///< the input of a draft token's pass, and then its output
  kernels::TokenLogit best_;
};

/// A smaller Gemma 4 that drafts for a larger one. It has a prefix cache of its own, in which the
/// next turn of a conversation finds the last. It sees only the latest part of a long text, which
/// bounds its memory and its time to catch up, and can cost nothing but a rejected draft.
class DraftModel {
 public:
  /// Throws Error unless the file is a Gemma 4 with the vocabulary of `target`.
  DraftModel(const gguf::File& file, const gguf::File& target);

  /// The memory that it takes on one of the machine's devices. Throws Error if it does not fit.
  std::size_t bytes_on(Device device, const Machine& machine) const;
  void load(Device device, const Machine& machine);

  ModelRunner& runner() { return *runner_; }

  /// Returns a drafter for one answer. Any thread may call it, once the model is loaded.
  std::unique_ptr<Drafter> make_drafter(const SequenceState& target);

 private:
  class AnswerDrafter;

  PlacementOption placement_on(Device device, const Machine& machine) const;

  gguf::File file_;
  Weights weights_;
  std::unique_ptr<ModelRunner> runner_;
  std::atomic<int> num_users_ = 0;  ///< answers that hold pages of its KV cache
};

}  // namespace carat
