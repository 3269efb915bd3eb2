#include "engine/sampling/speculative/ngram_drafter.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace carat {
namespace {

// The shorter n-gram finds a copy early. The longer finds the right one among many that begin
// alike.
constexpr std::array ngram_lengths = {2, 4};

// The table has room for the prompt and this many tokens more. After that, old n-grams give way.
constexpr std::size_t usual_answer = 4096;

}  // namespace

NgramDrafter::NgramDrafter(std::span<const Token> prompt)
    : ends_(std::bit_ceil(2 * ngram_lengths.size() * (prompt.size() + usual_answer))) {
  // The prior rises from one in four, for a match of two tokens, towards certainty.
  for (int length = 0; length <= max_match; ++length) {
    const auto square = static_cast<float>(length * length);
    rates_[length] = AcceptanceRate(square / (square + 12));
  }
  // The prompt is only indexed: how much it repeats itself says little about the answer.
  while (num_indexed_ + 1 < std::ssize(prompt)) {
    ++num_indexed_;
    for (const int length : ngram_lengths) entry(prompt.first(num_indexed_), length) = num_indexed_;
  }
}

DraftEstimate NgramDrafter::estimate(std::span<const Token> tokens, int /*num_sequences*/) {
  while (num_indexed_ < std::ssize(tokens)) add_last_token(tokens.first(++num_indexed_));
  if (match_.length == 0) return {};

  DraftEstimate estimate = {.max_length = limits::max_draft};
  for (int i = 0; i < limits::max_draft; ++i)
    estimate.chances[i] = rates_[std::min(match_.length + i, max_match)].chance();
  return estimate;
}

/// A match that reaches the end of the text runs on into the draft, and so repeats itself.
std::optional<Token> NgramDrafter::next_token(std::span<const Token> tokens,
                                              const Chunk& /*chunk*/) {
  const Token token = tokens[match_.end + tokens.size() - num_indexed_];
  return is_media_token(token) ? std::nullopt : std::optional(token);
}

void NgramDrafter::add_last_token(std::span<const Token> tokens) {
  if (match_.length > 0) {
    const bool was_right = tokens[match_.end] == tokens.back();
    rates_[match_.length].record(was_right);
    match_ = was_right ? Match{match_.end + 1, std::min(match_.length + 1, max_match)} : Match{};
  }

  const auto size = static_cast<int>(tokens.size());
  for (const int ngram_length : ngram_lengths) {
    const int end = std::exchange(entry(tokens, ngram_length), size);
    if (end == size) continue;  // both n-grams have the same hash
    const int max_length = std::min(end, max_match);
    int length = 0;
    while (length < max_length && tokens[end - 1 - length] == tokens[size - 1 - length]) ++length;
    if (length >= ngram_length && length > match_.length) match_ = {end, length};
  }
}

/// Returns the table's entry for the last `length` of `tokens`.
std::int32_t& NgramDrafter::entry(std::span<const Token> tokens, int length) {
  std::uint64_t hash = length;
  for (const Token token : tokens.last(std::min<std::size_t>(length, tokens.size())))
    hash = (hash + static_cast<std::uint32_t>(token)) * 0x9E3779B97F4A7C15;
  return ends_[hash >> 32 & (ends_.size() - 1)];
}

}  // namespace carat
