// Guesses that the text goes on as it did after an earlier occurrence of its last few tokens.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "engine/sampling/speculative/drafter.h"

namespace carat {

class NgramDrafter final : public Drafter {
 public:
  NgramDrafter();

  void prepare(std::span<const Token> prompt) override;
  DraftEstimate look(Stream& stream, int streams) override;
  std::optional<Token> answer(Stream& stream, const Chunk& chunk) override;

 private:
  /// Longer matches are no better than this one.
  static constexpr int longest = 12;

  struct Match {
    int end = 0;  ///< the position of the token that it suggests
    int length = 0;
  };

  void follow(std::span<const Token> tokens);
  std::int32_t& entry(std::span<const Token> tokens, int length);

  std::vector<std::int32_t> ends_;  ///< by the hash of an n-gram, where it last ended
  int seen_ = 0;
  Match match_;
  /// By a match's length. Every token shows what would have been right, drafted or not.
  std::array<AcceptanceRate, longest + 1> odds_;
};

}  // namespace carat
