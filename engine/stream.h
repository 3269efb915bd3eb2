// A sequence's tokens, and the work of bringing its cache up to them:
//
//   0                        computed()             first wanted        size()
//   |------ in the cache ------|------- to compute ------|---- and report ----|
#pragma once

#include <array>
#include <span>
#include <vector>

#include "carat/model.h"
#include "engine/runtime.h"

namespace carat {

class Stream {
 public:
  explicit Stream(Runtime& runtime);

  Runtime& runtime() const { return runtime_; }
  std::span<const Token> tokens() const { return tokens_; }
  int size() const { return static_cast<int>(tokens_.size()); }
  int computed() const { return pages_.size(); }
  SequencePages& pages() { return pages_; }

  /// Throws unless `splice` can take the same arguments.
  void check_splice(int keep, std::span<const Token> tokens) const;

  /// Keeps the first `keep` tokens and appends `tokens`, which may be some of its own. Forgets the
  /// results, and what was asked for.
  void splice(int keep, std::span<const Token> tokens = {}) noexcept;

  /// Makes a later return to the present end cheap.
  void pin() { pages_.pin(size()); }

  /// Ask for the logits of the last few tokens, or the best candidates of the very last, none of
  /// which is computed yet.
  void want_logits(int rows);
  void want_candidates(int count);

  /// Computes what the streams lack, in shared batches. Returns false if it was stopped. They are
  /// distinct and of one runtime. Whatever happens, each cache holds a prefix of its tokens.
  static bool compute(std::span<Stream* const> streams, const Control& control);
  bool compute(const Control& control) { return compute(std::array{this}, control); }

  /// What was asked for, once `compute` has returned true.
  std::span<const float> logits() const { return std::span(logits_).first(logit_count_); }
  std::span<const kernels::Candidate> candidates() const { return candidates_; }

  /// The steps of `compute`, for a caller that forms its own batches: the next tokens that fit,
  /// with pages for them; and, once they have run, a check that throws unless the results are
  /// sound.
  Chunk next_chunk(Room room);
  static void check_finite(const Chunk& chunk);

 private:
  Runtime& runtime_;
  std::vector<Token> tokens_;
  SequencePages pages_;

  int wanted_ = 0;
  std::size_t logit_count_ = 0;
  std::pmr::vector<float> logits_;  ///< never shrinks, as growing again would clear it
  std::vector<kernels::Candidate> candidates_;
  std::vector<Chunk> chunks_;  ///< of the batch, in the first of the streams that share it
};

}  // namespace carat
