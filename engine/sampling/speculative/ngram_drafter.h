// Prompt lookup decoding: drafts what followed an earlier occurrence of the last few tokens.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "engine/sampling/speculative/drafter.h"

namespace carat {

class NgramDrafter final : public Drafter {
 public:
  explicit NgramDrafter(std::span<const Token> prompt);

  DraftEstimate estimate(std::span<const Token> tokens, int num_sequences) override;
  std::optional<Token> next_token(std::span<const Token> tokens, const Chunk& chunk) override;

 private:
  /// Longer matches predict no better than one of this length.
  static constexpr int max_match = 12;

  struct Match {
    int end = 0;  ///< the position of the token that it suggests
    int length = 0;
  };

  void add_last_token(std::span<const Token> tokens);
  std::int32_t& entry(std::span<const Token> tokens, int length);

  std::vector<std::int32_t> ends_;  ///< a hash table from an n-gram to where it last ended
  int num_indexed_ = 0;
  Match match_;
  /// By the length of the match. Every token teaches them, whether or not it was drafted.
  std::array<AcceptanceRate, max_match + 1> rates_;
};

}  // namespace carat
