// A source of guesses at the next tokens of one answer.
#pragma once

#include <array>
#include <optional>

#include "engine/runtime/stream.h"

namespace carat {

/// With the token before them, they are rows that get the same bits as one at a time.
inline constexpr int max_draft = kernels::max_exact_rows - 1;

/// How often guesses of some kind have been right lately.
class AcceptanceRate {
 public:
  /// `prior` weighs as much as two guesses, so that an unlucky start does not end the drafting.
  explicit AcceptanceRate(float prior = 0.6F) : right_(2 * prior) {}

  float chance() const { return right_ / tried_; }

  void record(bool was_right) {
    constexpr float memory = 0.97F;  // some thirty guesses: a paragraph is unlike a code block
    right_ = memory * right_ + (was_right ? 1.0F : 0.0F);
    tried_ = memory * tried_ + 1;
  }

 private:
  float right_;
  float tried_ = 2;
};

/// What a draft would bring and cost.
struct DraftEstimate {
  int most = 0;                               ///< tokens
  std::array<float, max_draft> chances = {};  ///< of each being right, if those before it are
  double token_seconds = 0;
  double backlog_seconds = 0;  ///< before the first token, and not again
  /// Of the time spent without drafts, what may go to seeing whether they would pay again.
  double trial_share = 0;

  static DraftEstimate of_model(AcceptanceRate odds, double token_seconds) {
    DraftEstimate prospect = {max_draft, {}, token_seconds, 0, 0.01};
    prospect.chances.fill(odds.chance());
    return prospect;
  }
};

/// Each token of a draft takes `ask`, computing the chunk on `batcher()`, and `answer`. So the
/// drafters of several streams can share batches.
class Drafter {
 public:
  virtual ~Drafter() = default;

  /// Comes while the prompt is computed, once or more.
  virtual void prepare(std::span<const Token> /*prompt*/) {}

  /// Comes before every draft. The stream lacks only its last token, and `streams` run at once.
  virtual DraftEstimate look(Stream& stream, int streams) = 0;

  /// Null if it computes nothing.
  virtual Batcher* batcher() { return nullptr; }
  virtual Chunk ask(Stream& /*stream*/, Room /*room*/) { return {}; }

  /// Nothing ends the draft.
  virtual std::optional<Token> answer(Stream& stream, const Chunk& chunk) = 0;

  /// Hears of each guess up to the first wrong one.
  virtual void learn(bool /*was_right*/) {}

  virtual bool reads_hidden() const { return false; }
};

}  // namespace carat
