// A sequence's tokens, how many of them are in the KV cache, and the outputs that it has asked for.
//
//   0                     num_computed()     first output        size()
//   |---- in the KV cache ----|-- no outputs --|-- with outputs --|-- a draft, with outputs --|
//                             |----------------------- num_pending() -------------------------|
#pragma once

#include <algorithm>
#include <limits>
#include <span>
#include <stop_token>
#include <vector>

#include "engine/multimodal/media_spans.h"
#include "engine/runtime/model_runner.h"

namespace carat {

class SequenceState {
 public:
  /// With `caches_released_pages`, the KV pages that it lets go of stay in the prefix cache.
  SequenceState(ModelRunner& runner, bool caches_released_pages);

  ModelRunner& runner() const { return runner_; }
  MediaSpans& media() { return media_; }
  PageTable& pages() { return pages_; }

  std::span<const Token> tokens() const { return tokens_with_draft().first(size_); }
  std::span<const Token> tokens_with_draft() const { return tokens_; }
  int size() const { return size_; }
  int num_computed() const { return pages_.size(); }
  int num_pending() const { return static_cast<int>(tokens_.size()) - num_computed(); }

  /// The tokens that may come from a cache. The last one is always computed, for its logits, and so
  /// are all from the limit on.
  std::span<const Token> reusable_tokens() const {
    return tokens().first(std::min(size_ - 1, reuse_limit_));
  }
  void limit_reuse(int position) { reuse_limit_ = position; }

  /// Throws unless the tokens are in the vocabulary and fit in the context from `position` on.
  void check_tokens(int position, std::span<const Token> tokens) const;

  /// Keeps the first `keep` tokens and appends `tokens`, which may be some of its own. Forgets the
  /// draft and the outputs.
  void truncate_and_append(int keep, std::span<const Token> tokens = {}) noexcept;

  /// Makes `prompt` the whole sequence, keeping the KV cache of the prefix that they have in
  /// common. If it throws, nothing has changed.
  void set_prompt(std::span<const Token> prompt, MediaSpans media = {});

  /// Makes this sequence, which is new, a copy of `original` that shares its KV pages.
  void share(SequenceState& original);

  /// Lets go of the KV pages, the draft and any image embeddings, but keeps the tokens.
  void release() noexcept;

  /// Draft tokens are computed with the rest, but count only once they have been accepted.
  std::span<Token> draft() { return std::span(tokens_).subspan(size_); }
  void extend_draft(Token token) { tokens_.push_back(token); }

  /// Appends a sampled token. Returns true if it is the draft's next, whose outputs are then at
  /// hand; otherwise the draft is dropped.
  bool append(Token token);

  /// Counts all tokens as computed, before sampling after an accepted draft token. Until then the
  /// KV cache is as it would be without the draft.
  void commit_accepted() { pages_.advance(tokens()); }

  /// Ask for the logits of the last `rows` tokens, or for the top-k candidates of the last one, and
  /// for the same of each draft token. None of those tokens may have been computed yet.
  void request_logits(int rows);
  void request_candidates(int count);
  /// Asks for the logits of the next chunk's tokens from `position` on, which bounds their memory.
  void request_chunk_logits(int position);
  /// Gives back the memory of the logits.
  void free_logits();
  /// Asks for the hidden states of the last token and the draft as well.
  void request_hidden();

  /// Returns the next pending tokens: at most `max_rows`, unless they are an image that cannot be
  /// split. The chunk is empty while it waits for the vision encoder, and has no pages yet.
  Chunk next_chunk(int max_rows, const std::stop_token& stop = {});

  /// Gives a chunk its KV pages. Returns false if too few are left.
  bool reserve_pages(Chunk& chunk, PageLimits limits);

  /// Moves past a chunk that has run.
  void advance(const Chunk& chunk);

  /// The outputs that were requested, once nothing is pending.
  std::span<const float> logits() const { return std::span(logits_).first(num_logits_); }
  std::span<const kernels::TokenLogit> candidates() const { return candidates_; }

  /// The same for the last token alone.
  std::span<const float> last_logits() const;
  std::span<const kernels::TokenLogit> last_candidates() const;

  /// Empty unless it was requested in the last step.
  std::span<const float> hidden(int position) const;

 private:
  int num_outputs() const { return static_cast<int>(tokens_.size()) - first_output_; }

  ModelRunner& runner_;
  std::vector<Token> tokens_;  ///< with the draft
  int size_ = 0;
  int reuse_limit_ = std::numeric_limits<int>::max();
  MediaSpans media_;
  PageTable pages_;

  int first_output_ = std::numeric_limits<int>::max();
  std::size_t num_logits_ = 0;
  std::pmr::vector<float> logits_;  ///< never shrinks, as growing it again would zero it
  std::vector<kernels::TokenLogit> candidates_;
  bool wants_hidden_ = false;
  std::vector<float> hidden_;
  int first_hidden_ = 0;  ///< `hidden_` holds the positions from here up to `end_hidden_`
  int end_hidden_ = 0;
};

}  // namespace carat
