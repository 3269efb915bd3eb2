#include "engine/text/bpe.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <functional>
#include <queue>
#include <random>
#include <utility>

#include "engine/text/utf8.h"
#include "gguf/layout.h"
#include "gguf/printable.h"

namespace carat {
namespace {

constexpr std::string_view tokens_key = "tokenizer.ggml.tokens";
constexpr std::uint32_t token_mask = 2 * TokenTable::max_tokens - 1;

/// Multiplies by 2^64 over the golden ratio and folds the product, so every bit moves every other.
std::uint64_t mix(std::uint64_t bits) {
  const __uint128_t product = __uint128_t{bits} * 0x9E3779B97F4A7C15;
  return static_cast<std::uint64_t>(product) ^ static_cast<std::uint64_t>(product >> 64);
}

/// Packs up to eight bytes into a word. Overlapping reads avoid a loop of unpredictable length.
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

bool is_made_of(std::string_view whole, std::string_view left, std::string_view right) {
  return whole.size() == left.size() + right.size() && whole.starts_with(left) &&
         whole.ends_with(right);
}

constexpr Token no_token = -1;
constexpr int no_symbol = -1;

/// A span of the text, in a list linked by index. One that has been merged into its left neighbour
/// is empty.
struct BpeSymbol {
  int begin;
  int end;
  Token token;
  int previous;
  int next;
};

/// A merge that applied when it was queued. It is stale once either symbol has changed.
struct MergeCandidate {
  std::uint32_t rank;
  int left;
  int end;  ///< of the right symbol
  Token result;

  bool operator>(const MergeCandidate& other) const {
    return rank != other.rank ? rank > other.rank : left > other.left;
  }
};

class BpeEncoder {
 public:
  BpeEncoder(std::string_view text, const TokenTable& spellings, const MergeTable& merges,
             const ByteTokens& byte_tokens, std::size_t max_tokens)
      : text_(text),
        spellings_(spellings),
        merges_(merges),
        byte_tokens_(byte_tokens),
        max_tokens_(max_tokens) {}

  std::vector<Token> encode() && {
    for (std::size_t at = 0; at < text_.size() && !has_too_many();) {
      const std::size_t num_before = tokens_.size();
      std::optional<std::size_t> end;
      for (int window = first_window; !end; window *= 4) {
        tokens_.resize(num_before);
        end = encode_word(at, window);
      }
      at = *end;
    }
    return std::move(tokens_);
  }

 private:
  /// In characters. Its last eighth is longer than any token.
  static constexpr int first_window = 16 * TokenTable::max_token_bytes;

  bool has_too_many() const { return tokens_.size() > max_tokens_; }

  /// A word ends wherever no merge can cross, which is usually at a space.
  bool ends_word(std::size_t at) const {
    return at == text_.size() || !merges_.may_merge(text_[at - 1], text_[at]);
  }

  /// Encodes the word that begins at `at`, and returns its end. To bound the memory, a long word
  /// goes in windows that overlap by an eighth. Tokens are those of the whole word if each two
  /// neighbours also come out side by side in some window. So each window must begin with the token
  /// that the one before had there; if it does not, this gives up.
  std::optional<std::size_t> encode_word(std::size_t at, int window) {
    std::optional<int> first_end;
    while (!has_too_many()) {
      symbols_.clear();
      do at += add_character(at);
      while (!ends_word(at) && std::ssize(symbols_) < window);
      merge_all();
      if (first_end && symbols_.front().end != *first_end) return std::nullopt;

      const int num_settled = ends_word(at) ? window : window - window / 8;
      int index = 0;
      for (; index != no_symbol && index < num_settled; index = symbols_[index].next)
        emit(symbols_[index]);
      if (index == no_symbol) break;
      at = symbols_[index].begin;
      first_end = symbols_[index].end;
    }
    return at;
  }

  std::size_t add_character(std::size_t at) {
    const std::string_view character = first_character(text_.substr(at));
    const Token token =
        character.empty() ? no_token : spellings_.find(character).value_or(no_token);
    const std::size_t size = std::max<std::size_t>(character.size(), 1);
    const int index = static_cast<int>(symbols_.size());
    symbols_.push_back({.begin = static_cast<int>(at),
                        .end = static_cast<int>(at + size),
                        .token = token,
                        .previous = index > 0 ? index - 1 : no_symbol,
                        .next = no_symbol});
    if (index > 0) {
      symbols_[index - 1].next = index;
      queue_merge(index - 1);
    }
    return size;
  }

  void queue_merge(int index) {
    if (index == no_symbol || symbols_[index].next == no_symbol) return;
    const BpeSymbol& left = symbols_[index];
    const BpeSymbol& right = symbols_[left.next];
    if (left.token == no_token || right.token == no_token) return;
    const std::string_view joined = text_.substr(left.begin, right.end - left.begin);
    if (const auto merge = merges_.find(joined, left.end - left.begin)) {
      queue_.push({merge->rank, index, right.end, merge->result});
    }
  }

  void merge_unless_stale(const MergeCandidate& candidate) {
    BpeSymbol& left = symbols_[candidate.left];
    if (left.next == no_symbol || symbols_[left.next].end != candidate.end) return;
    BpeSymbol& right = symbols_[left.next];
    left.end = right.end;
    left.token = candidate.result;
    left.next = right.next;
    if (right.next != no_symbol) symbols_[right.next].previous = candidate.left;
    right = {right.end, right.end, no_token, no_symbol, no_symbol};
    queue_merge(left.previous);
    queue_merge(candidate.left);
  }

  void merge_all() {
    while (!queue_.empty()) {
      const MergeCandidate best = queue_.top();
      queue_.pop();
      merge_unless_stale(best);
    }
  }

  void emit(const BpeSymbol& symbol) {
    if (symbol.token != no_token) {
      tokens_.push_back(symbol.token);
      return;
    }
    for (int at = symbol.begin; at < symbol.end; ++at) {
      tokens_.push_back(byte_tokens_[static_cast<std::uint8_t>(text_[at])]);
    }
  }

  std::string_view text_;
  const TokenTable& spellings_;
  const MergeTable& merges_;
  const ByteTokens& byte_tokens_;
  std::size_t max_tokens_;
  std::vector<BpeSymbol> symbols_;
  std::priority_queue<MergeCandidate, std::vector<MergeCandidate>, std::greater<>> queue_;
  std::vector<Token> tokens_;
};

}  // namespace

TokenTable::TokenTable(const gguf::File& file) : seed_(std::random_device{}()) {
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
    const Probe probe = look_up((*this)[token]);
    if (slots_[probe.slot] == 0) slots_[probe.slot] = probe.tag | (token + 1);
  }
}

std::optional<Token> TokenTable::find(std::string_view spelling) const {
  const std::uint32_t entry = slots_[look_up(spelling).slot];
  if (entry == 0) return std::nullopt;
  return (entry & token_mask) - 1;
}

TokenTable::Probe TokenTable::look_up(std::string_view spelling) const {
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

MergeTable::MergeTable(const gguf::File& file, const TokenTable& spellings)
    : spellings_(spellings), ranks_(spellings.offset(spellings.size())) {
  const gguf::Value& merges = file.at("tokenizer.ggml.merges");
  std::uint32_t rank = 0;
  std::optional<Token> result;
  std::string joined;
  merges.for_each_string([&](std::string_view merge) {
    ++rank;
    const std::size_t split = merge.find(' ');
    if (split == std::string_view::npos) {
      throw Error(fmt::format("{}: key '{}': expected two tokens and a space between, found '{}'",
                              file.path().string(), merges.key(), gguf::printable(merge)));
    }
    if (split == 0 || split + 1 == merge.size()) return;
    const std::string_view left = merge.substr(0, split);
    const std::string_view right = merge.substr(split + 1);
    // The merges that make one token are listed together, which saves half the lookups.
    if (!result || !is_made_of(spellings[*result], left, right)) {
      result = spellings.find(joined.assign(left).append(right));
    }
    if (!result) return;
    std::uint32_t& stored = ranks_[spellings.offset(*result) + split];
    if (stored == 0) stored = rank;
    splits_.set(byte_pair_index(merge[split - 1], merge[split + 1]));
  });
}

void MergeTable::forbid(Token result) {
  std::fill_n(ranks_.data() + spellings_.offset(result), spellings_[result].size(), 0);
}

std::optional<MergeTable::Merge> MergeTable::find(std::string_view joined,
                                                  std::size_t split) const {
  const std::optional<Token> result = spellings_.find(joined);
  if (!result) return std::nullopt;
  const std::uint32_t rank = ranks_[spellings_.offset(*result) + split];
  if (rank == 0) return std::nullopt;
  return Merge{rank, *result};
}

std::vector<Token> bpe_encode(std::string_view text, const TokenTable& spellings,
                              const MergeTable& merges, const ByteTokens& byte_tokens,
                              std::size_t max_tokens) {
  return BpeEncoder(text, spellings, merges, byte_tokens, max_tokens).encode();
}

}  // namespace carat
