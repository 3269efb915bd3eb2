// The generation of one answer: from a sequence's logits to its next tokens.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "carat/chat.h"
#include "engine/runtime/sequence_state.h"
#include "engine/sampling/grammar/constraint.h"
#include "engine/sampling/sampler.h"
#include "engine/text/reply_builder.h"

namespace carat {

class LoadedModel;

/// A step calls `plan_draft` and `request_outputs`, runs the model, and calls `sample`. Each token
/// is sampled from the same logits as it would be without a draft, so a draft changes no token.
class Generator {
 public:
  /// Receives each token, the end token included, and returns false to stop.
  using OnToken = std::function<bool(const SampledToken&)>;

  /// Makes `prompt`, which holds the images of `history`, the whole of `sequence`. If an option or
  /// the prompt is bad, it throws and changes nothing. The model and the sequence outlive it.
  Generator(LoadedModel& model, SequenceState& sequence, std::span<const Token> prompt,
            const ChatOptions& options, std::span<const Message> history = {});
  ~Generator() { sequence_.media().release_embeddings(); }

  /// Asks for the log probabilities of the prompt's tokens, with this many alternatives. None of
  /// the prompt may have been computed yet.
  void score_prompt(int num_alternatives);
  bool is_scoring_prompt() const { return num_scored_ < num_to_score_; }
  /// Once they are complete, any thread may take them.
  std::vector<Logprobs> take_prompt_logprobs() { return std::move(prompt_logprobs_); }

  /// Why the answer is over, if it is.
  std::optional<Finish> finish_reason() const;

  /// Returns how many tokens to draft for the next step, which `num_sequences` share.
  int plan_draft(int num_sequences);

  /// Adds the drafter's next token to the draft, after its chunk has run. False ends the draft.
  bool extend_draft(const Chunk& chunk);

  /// Tells the sequence whether sampling needs top-k candidates or whole rows of logits.
  void request_outputs();

  /// Called after each chunk of the sequence has run. If it has outputs, this samples a token, and
  /// one more after each draft token that is accepted.
  void sample(const Chunk& chunk, const OnToken& on_token, const std::stop_token& stop);

  const Statistics& statistics() const { return statistics_; }

  std::unique_ptr<Drafter> drafter;  ///< null if it does not draft

 private:
  void score(const Chunk& chunk);
  bool sample_one(const OnToken& on_token);
  void follow(Token token);
  bool constrain_text(std::string_view text);
  bool is_thinking_over() const;
  int candidates_needed();
  std::optional<Token> choose_token();
  std::optional<Token> choose_allowed(std::span<const kernels::TokenLogit> best);
  Logprobs logprobs_of(Token chosen, std::span<const float> logits, int num_alternatives);
  void record_time();
  int num_generated() const { return statistics_.generated_tokens; }

  SequenceState& sequence_;
  const Vocabulary& vocabulary_;
  const ChatMarkers& markers_;
  Sampler sampler_;
  std::optional<Constraint> constraint_;
  std::optional<ReplyParser>
      parser_;  ///< follows the answer, if a constraint or a budget needs that
  std::optional<int> thinking_budget_;
  std::optional<int> max_tokens_;
  std::optional<int> num_logprobs_;
  std::optional<int> draft_length_;  ///< unset follows what proves fastest
  bool may_draft_ = true;            ///< whether the last step had room for a draft

  bool has_ended_ = false;
  bool is_stopped_ = false;
  int last_miss_ = -1;           ///< the last token for which the top-k candidates were not enough
  int full_logits_backoff_ = 0;  ///< for how many tokens after it whole rows are requested instead
  std::vector<kernels::TokenLogit> best_;

  int num_to_score_ = 0;
  int num_scored_ = 0;
  int num_prompt_alternatives_ = 0;
  std::vector<Logprobs> prompt_logprobs_;

  Statistics statistics_;
  int num_prefilled_ = 0;  ///< prompt tokens that were computed for it
  std::chrono::steady_clock::time_point last_timestamp_ = std::chrono::steady_clock::now();
};

}  // namespace carat
