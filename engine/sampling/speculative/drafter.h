// Speculative decoding: the interface of a drafter, and the choice of how many tokens to draft.
#pragma once

#include <array>
#include <optional>
#include <span>

#include "carat/limits.h"
#include "carat/tokenizer.h"
#include "engine/model/chunk.h"

namespace carat {

// A token and its draft get the same bits in one batch as they would one at a time.
static_assert(limits::max_draft < kernels::max_exact_rows);

/// How long a model's batches take, learnt from those that have run.
class StepCosts {
 public:
  void record(int rows, int num_outputs, double seconds);

  // Both are 0 until they have been measured.
  double step_seconds(int rows) const;
  double prefill_row_seconds() const { return prefill_row_; }

 private:
  static constexpr int max_rows = 64;

  double relative(int rows) const;

  // A decode step takes `unit_` times a factor for its number of rows. The unit drifts with the
  // context's length and the machine's load, which a run of equal steps shows. A change in the
  // number of rows shows the factor.
  double unit_ = 0;
  std::array<float, max_rows + 1> factors_ = {0, 1};  ///< 0 where no step has had so many rows
  int steps_ = 0;                                     ///< counted until the warm-up is over
  int last_rows_ = 0;
  int repeats_ = 0;

  double prefill_row_ = 0;
};

/// A moving average of how often draft tokens are accepted.
class AcceptanceRate {
 public:
  /// `prior` weighs as much as two tokens, so that an unlucky start does not end the drafting.
  explicit AcceptanceRate(float prior = 0.6F) : accepted_(2 * prior) {}

  float chance() const { return accepted_ / tried_; }

  void record(bool was_accepted) {
    constexpr float decay = 0.97F;  // about thirty tokens: a paragraph is unlike a code block
    accepted_ = decay * accepted_ + (was_accepted ? 1.0F : 0.0F);
    tried_ = decay * tried_ + 1;
  }

 private:
  float accepted_;
  float tried_ = 2;
};

/// What a draft would gain and cost.
struct DraftEstimate {
  int max_length = 0;
  /// The chance that each token is accepted, given that those before it are.
  std::array<float, limits::max_draft> chances = {};
  double token_seconds = 0;     ///< to draft one token
  double catch_up_seconds = 0;  ///< paid once, before the first token
  /// The share of the time without drafts that may go to testing whether they would pay again.
  double trial_share = 0;

  /// For a drafter that runs a model, whose tokens are all equally likely to be accepted.
  static DraftEstimate of_model(AcceptanceRate rate, double token_seconds);
};

/// Returns the draft length that gives the most tokens a second, assuming that `num_sequences` all
/// draft as many and that the time to catch up is spread over `horizon` tokens.
int best_length(const DraftEstimate& estimate, const StepCosts& costs, int num_sequences,
                int horizon);

/// Proposes the next tokens of one answer. Each draft token takes `next_chunk`, a run of that chunk
/// and `next_token`, so that the drafters of several answers can share batches.
class Drafter {
 public:
  virtual ~Drafter() = default;

  /// Called before every draft. All but the last of `tokens` are in the KV cache, and
  /// `num_sequences` share the step.
  virtual DraftEstimate estimate(std::span<const Token> tokens, int num_sequences) = 0;

  /// Returns what must be computed for the next draft token, which may be nothing.
  virtual Chunk next_chunk(int /*max_rows*/) { return {}; }

  /// Returns the next draft token, or nullopt to end the draft. `tokens` include the draft so far.
  virtual std::optional<Token> next_token(std::span<const Token> tokens, const Chunk& chunk) = 0;

  /// Called for each draft token, up to the first that is rejected.
  virtual void learn(bool /*was_accepted*/) {}

  /// Lets go of any KV pages while its sequence is preempted.
  virtual void release() {}

  /// Whether it needs the model's last hidden state.
  virtual bool reads_hidden() const { return false; }

  /// Returns the best length or, now and then while that is 0, a trial draft of one token.
  int choose_length(const DraftEstimate& estimate, const StepCosts& costs, int num_sequences,
                    int num_generated);

 private:
  double trial_seconds_ = 0;  ///< saved up for the next trial
};

}  // namespace carat
