// The step from a stream's logits to its next token, whoever forms the batches.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "carat/scheduler.h"
#include "engine/runtime/stream.h"
#include "engine/sampling/grammar/constraint.h"
#include "engine/sampling/sampler.h"
#include "engine/sampling/speculative/speculation.h"
#include "engine/text/reply_builder.h"

namespace carat {

class Engine;

/// Draws the tokens of one answer. A step takes `plan_draft`, `ask`, computing the stream, and
/// `draw`; then further draws for as long as the stream is ahead. Each draw sees just what it would
/// have without a draft, so the draft changes no token.
class Decoder {
 public:
  /// They throw if an option is bad. `engine` outlives the decoder.
  Decoder(Engine& engine, const CompletionOptions& options);
  Decoder(Engine& engine, std::span<const Token> prompt, const ChatOptions& options);

  /// Why no further token is to be drawn, if so.
  std::optional<Finish> finish(const Stream& stream) const;

  /// Gives what is to write a draft, if the next step has one. `streams` share that step.
  Speculation* plan_draft(Stream& stream, int streams);

  /// Tells the stream which results the next draw needs. Returns true for a whole row of logits.
  bool ask(Stream& stream);

  /// Appends a token to the stream. Gives nothing if the best logits turned out not to settle it:
  /// then the last position is to be computed again.
  std::optional<Draw> draw(Stream& stream);

  /// Lets go of the drafter. No draw may follow.
  void end() { speculation_.end(); }

  int generated() const { return generated_; }
  void report(Statistics& statistics) const { speculation_.report(statistics); }

 private:
  int candidates_needed();
  bool can_draw_ahead(const Stream& stream);
  std::optional<Token> choose(const Stream& stream);
  std::optional<Token> choose_allowed(std::span<const kernels::TokenLogit> best,
                                      const Stream& stream);
  Logprobs score(std::span<const float> logits, Token chosen);

  const Vocabulary& vocabulary_;
  Sampler sampler_;
  std::optional<Constraint> constraint_;
  std::optional<int> max_tokens_;
  std::optional<int> logprobs_;
  Speculation speculation_;
  bool may_draft_ = true;  ///< whether the last step had room for one

  int generated_ = 0;
  bool ended_ = false;
  int missed_at_ = -1;     ///< the last draw that the best logits did not settle
  int distrust_span_ = 0;  ///< for how many draws after it they are not relied on
  std::vector<kernels::TokenLogit> best_;
};

/// Shares out the time since it was made between an answer's prompt and its generation.
class Stopwatch {
 public:
  void lap(bool is_prompt, Statistics& statistics);

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

/// Makes `prompt` the whole stream, or throws and changes nothing. Its last token is computed even
/// if it was, for its logits.
void adopt_prompt(Stream& stream, std::span<const Token> prompt, MediaSpans images = {});

/// Continues the stream on the calling thread, until `on_draw` returns false at the latest.
Generation generate(Stream& stream, Decoder& decoder,
                    const std::function<bool(const Draw&)>& on_draw, const Control& control,
                    const decltype(GenerateOptions::on_draft)& on_draft = {});

}  // namespace carat
