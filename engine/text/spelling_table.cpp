#include "engine/text/spelling_table.h"

#include <fmt/format.h>

#include <bit>
#include <random>

#include "gguf/layout.h"

namespace carat {
namespace {

constexpr std::string_view tokens_key = "tokenizer.ggml.tokens";
constexpr std::uint32_t token_mask = 2 * SpellingTable::max_tokens - 1;

/// Multiplies by 2^64 over the golden ratio and folds the product, so every bit moves every other.
std::uint64_t mix(std::uint64_t bits) {
  const __uint128_t product = __uint128_t{bits} * 0x9E3779B97F4A7C15;
  return static_cast<std::uint64_t>(product) ^ static_cast<std::uint64_t>(product >> 64);
}

/// Up to eight bytes as one word. Overlapping reads avoid a loop of unpredictable length.
std::uint64_t pack(std::string_view text) {
  const std::size_t size = text.size();
  if (size >= 4) {
    return std::uint64_t{gguf::load_unaligned<std::uint32_t>(text.data())} << 32 |
           gguf::load_unaligned<std::uint32_t>(text.data() + size - 4);
  }
  const auto byte = [&](std::size_t i) { return static_cast<std::uint8_t>(text[i]); };
  return size == 0 ? 0 : byte(0) << 16 | byte(size / 2) << 8 | byte(size - 1);
}

std::uint64_t hash(std::string_view text, std::uint64_t seed) {
  std::uint64_t state = mix(seed + text.size());
  for (; text.size() > 8; text.remove_prefix(8)) state = mix(state ^ pack(text.substr(0, 8)));
  return mix(mix(state ^ pack(text)));
}

void check_limit(const gguf::File& file, std::size_t found, std::size_t limit, const char* unit) {
  if (found <= limit) return;
  throw Error(fmt::format("{}: key '{}': expected at most {} {}, found {}", file.path().string(),
                          tokens_key, limit, unit, found));
}

}  // namespace

SpellingTable::SpellingTable(const gguf::File& file) : seed_(std::random_device{}()) {
  const gguf::Value& tokens = file.at(tokens_key);
  check_limit(file, tokens.size(), max_tokens, "tokens");
  starts_.reserve(tokens.size() + 1);
  starts_.push_back(0);
  tokens.for_each_string([&](std::string_view spelling) {
    check_limit(file, spelling.size(), max_token_bytes, "bytes in a token");
    check_limit(file, bytes_.size() + spelling.size(), max_total_bytes, "bytes in all");
    bytes_ += spelling;
    starts_.push_back(bytes_.size());
  });

  slots_.resize(std::bit_ceil(2 * tokens.size()));
  for (Token token = 0; token < size(); ++token) {
    const Place place = locate((*this)[token]);
    if (slots_[place.slot] == 0) slots_[place.slot] = place.tag | (token + 1);
  }
}

std::optional<Token> SpellingTable::find(std::string_view spelling) const {
  const std::uint32_t entry = slots_[locate(spelling).slot];
  if (entry == 0) return std::nullopt;
  return (entry & token_mask) - 1;
}

SpellingTable::Place SpellingTable::locate(std::string_view spelling) const {
  const std::uint64_t bits = hash(spelling, seed_);
  const std::uint32_t tag = static_cast<std::uint32_t>(bits >> 32) & ~token_mask;
  const std::size_t last = slots_.size() - 1;
  for (std::size_t slot = bits & last;; slot = (slot + 1) & last) {
    const std::uint32_t entry = slots_[slot];
    if (entry == 0) return {slot, tag};
    const Token token = static_cast<Token>(entry & token_mask) - 1;
    if ((entry & ~token_mask) == tag && (*this)[token] == spelling) return {slot, tag};
  }
}

}  // namespace carat
