// A sequence's tokens, and the work of bringing its cache up to them:
//
//   0                        computed()        first wanted      size()
//   |------ in the cache ------|--- to compute ---|-- and report --|-- a draft, likewise --|
#pragma once

#include <array>
#include <limits>
#include <span>
#include <vector>

#include "carat/model.h"
#include "engine/multimodal/media_spans.h"
#include "engine/runtime/runtime.h"

namespace carat {

class Stream {
 public:
  explicit Stream(Runtime& runtime);

  Runtime& runtime() const { return runtime_; }
  std::span<const Token> tokens() const { return with_draft().first(size_); }
  std::span<const Token> with_draft() const { return tokens_; }
  int size() const { return size_; }
  int computed() const { return pages_.size(); }
  int lacking() const { return static_cast<int>(tokens_.size()) - computed(); }
  MediaSpans& images() { return images_; }
  PageTable& pages() { return pages_; }

  /// Throws unless `splice` can take the same arguments.
  void check_splice(int keep, std::span<const Token> tokens) const;

  /// Keeps the first `keep` tokens and appends `tokens`, which may be some of its own. Forgets the
  /// draft, the results, and what was asked for.
  void splice(int keep, std::span<const Token> tokens = {}) noexcept;

  /// Makes a later return to the present end cheap.
  void pin() { pages_.pin(size()); }

  /// Guesses at the next tokens are computed with the rest, but count only once they are appended.
  std::span<Token> draft() { return std::span(tokens_).subspan(size_); }
  void guess(Token token) { tokens_.push_back(token); }

  /// If the token is the draft's next, its results are at hand: the stream is ahead.
  void append(Token token);
  bool is_ahead() const { return is_ahead_; }

  /// Counts the last token as computed. Until then the cache is as it would be without drafts.
  void catch_up();

  /// Ask for the logits of the last few tokens, or the best candidates of the very last, and the
  /// same of the draft. None of these is computed yet.
  void want_logits(int rows);
  void want_candidates(int count);
  /// Asks for the hidden states of the last token and the draft too.
  void want_hidden();

  /// Computes what the streams lack, in shared batches. Returns false if it was stopped. They are
  /// distinct and of one runtime. Whatever happens, each cache holds a prefix of its tokens.
  static bool compute(std::span<Stream* const> streams, const Control& control);
  bool compute(const Control& control) { return compute(std::array{this}, control); }

  /// What was asked for, once `compute` has returned true.
  std::span<const float> logits() const { return std::span(logits_).first(logit_count_); }
  std::span<const kernels::TokenLogit> candidates() const { return candidates_; }

  /// The same for the last token alone.
  std::span<const float> last_logits() const;
  std::span<const kernels::TokenLogit> last_candidates() const;

  /// Empty unless it was asked for in the last step.
  std::span<const float> hidden(int position) const;

  /// The steps of `compute`, for a caller that forms its own batches: the next tokens that fit,
  /// with pages for them, or none if it was stopped; and, once they have run, a check that throws
  /// unless the results are sound, and the move past them.
  Chunk next_chunk(Room room, const std::stop_token& stop = {});
  static void check_finite(const Chunk& chunk);
  void advance(const Chunk& chunk);

 private:
  int num_outputs() const { return static_cast<int>(tokens_.size()) - first_wanted_; }

  Runtime& runtime_;
  std::vector<Token> tokens_;
  int size_ = 0;
  bool is_ahead_ = false;
  MediaSpans images_;
  PageTable pages_;

  int first_wanted_ = std::numeric_limits<int>::max();
  std::size_t logit_count_ = 0;
  std::pmr::vector<float> logits_;  ///< never shrinks, as growing again would clear it
  std::vector<kernels::TokenLogit> candidates_;
  bool wants_hidden_ = false;
  std::vector<float> hidden_;
  int first_hidden_ = 0;  ///< the positions that `hidden_` holds
  int end_hidden_ = 0;
  std::vector<Chunk> chunks_;  ///< of the batch, in the first of the streams that share it
};

}  // namespace carat
