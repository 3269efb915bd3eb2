#include "engine/sampling/speculative/ngram_drafter.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace carat {
namespace {

// The shorter finds a copy early. The longer finds the right one among many that begin alike.
constexpr std::array gram_lengths = {2, 4};

// The table has room for the prompt and this many tokens more; then old n-grams give way.
constexpr std::size_t usual_answer = 4096;

}  // namespace

NgramDrafter::NgramDrafter() {
  // From one in four at two tokens, towards certainty.
  for (int length = 0; length <= longest; ++length)
    odds_[length] = AcceptanceRate(static_cast<float>(length * length) /
                                   static_cast<float>(length * length + 12));
}

/// The prompt is only indexed: how much it repeats itself says little of the answer.
void NgramDrafter::prepare(std::span<const Token> prompt) {
  if (!ends_.empty()) return;
  ends_.resize(std::bit_ceil(2 * gram_lengths.size() * (prompt.size() + usual_answer)));
  while (seen_ + 1 < std::ssize(prompt)) {
    ++seen_;
    for (const int length : gram_lengths) entry(prompt.first(seen_), length) = seen_;
  }
}

DraftEstimate NgramDrafter::look(Stream& stream, int /*streams*/) {
  const std::span<const Token> tokens = stream.tokens();
  while (seen_ < std::ssize(tokens)) follow(tokens.first(++seen_));
  if (match_.length == 0) return {};

  DraftEstimate prospect = {.most = max_draft};
  for (int i = 0; i < max_draft; ++i)
    prospect.chances[i] = odds_[std::min(match_.length + i, longest)].chance();
  return prospect;
}

/// A match that reaches the end runs on into the draft, which repeats it.
std::optional<Token> NgramDrafter::answer(Stream& stream, const Chunk& /*chunk*/) {
  const Token token = stream.with_draft()[match_.end + stream.draft().size()];
  const bool is_of_an_image = token < 0;
  return is_of_an_image ? std::nullopt : std::optional(token);
}

/// Takes in the last of `tokens`.
void NgramDrafter::follow(std::span<const Token> tokens) {
  if (match_.length > 0) {
    const bool was_right = tokens[match_.end] == tokens.back();
    odds_[match_.length].record(was_right);
    match_ = was_right ? Match{match_.end + 1, std::min(match_.length + 1, longest)} : Match{};
  }

  const auto size = static_cast<int>(tokens.size());
  for (const int gram_length : gram_lengths) {
    const int end = std::exchange(entry(tokens, gram_length), size);
    if (end == size) continue;  // both n-grams have one hash
    int length = 0;
    while (length < std::min(end, longest) && tokens[end - 1 - length] == tokens[size - 1 - length])
      ++length;
    if (length >= gram_length && length > match_.length) match_ = {end, length};
  }
}

std::int32_t& NgramDrafter::entry(std::span<const Token> tokens, int length) {
  std::uint64_t hash = length;
  for (const Token token : tokens.last(std::min<std::size_t>(length, tokens.size())))
    hash = (hash + static_cast<std::uint32_t>(token)) * 0x9E3779B97F4A7C15;
  return ends_[hash >> 32 & (ends_.size() - 1)];
}

}  // namespace carat
