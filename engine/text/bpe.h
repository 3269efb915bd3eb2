// Byte-pair encoding (BPE): the table of tokens, the table of merges, and the encoder.
#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "carat/gguf.h"
#include "carat/tokenizer.h"

namespace carat {

/// Maps tokens to their spellings (the pieces of SentencePiece) and back. Among equal spellings,
/// the first token is found.
class TokenTable {
 public:
  // Gemma 4 has 262,144 tokens, the longest of 93 bytes.
  static constexpr std::size_t max_tokens = 1 << 20;
  static constexpr std::size_t max_token_bytes = 1024;
  static constexpr std::size_t max_total_bytes = 32 << 20;

  /// Reads `tokenizer.ggml.tokens`.
  explicit TokenTable(const gguf::File& file);

  int size() const { return static_cast<int>(starts_.size()) - 1; }

  /// Returns where a token begins in all spellings joined. `offset(size())` is their total size.
  std::size_t offset(Token token) const { return starts_[token]; }

  std::string_view operator[](Token token) const {
    return {bytes_.data() + offset(token), offset(token + 1) - offset(token)};
  }

  std::optional<Token> find(std::string_view spelling) const;

 private:
  struct Probe {
    std::size_t slot;  ///< holds the spelling, or is free for it
    std::uint32_t tag;
  };

  Probe look_up(std::string_view spelling) const;

  std::string bytes_;
  std::vector<std::uint32_t> starts_;
  std::uint64_t seed_;  ///< random, so that no file can be made to collide
  /// A hash table with open addressing, at most half full; 0 is a free slot. The tag saves a probe
  /// that misses from reading the spelling.
  ///
  ///   | 11 bits: tag, from the hash | 21 bits: token + 1 |
  std::vector<std::uint32_t> slots_;
};

/// The ranked merges of a byte-pair encoding.
///
/// A merge is stored under the token that it makes and the offset where that splits, and not under
/// its two halves. Loading then looks up one spelling for each merge instead of three.
///
///   spellings   ... t  h  e ...
///   ranks       ... -  7  2 ...      "t he" is the 7th merge and "th e" the 2nd
class MergeTable {
 public:
  struct Merge {
    std::uint32_t rank;
    Token result;
  };

  /// Reads `tokenizer.ggml.merges`, skipping those that make no token. `spellings` outlives it.
  MergeTable(const gguf::File& file, const TokenTable& spellings);

  /// Removes the merges that make a token, so that no text encodes to it.
  void forbid(Token result);

  /// Returns the merge of `joined`'s first `split` bytes with the rest. Neither part is empty.
  std::optional<Merge> find(std::string_view joined, std::size_t split) const;

  /// Whether any merge joins these two bytes. If none does, the text can be cut between them.
  bool may_merge(char before, char after) const { return splits_[byte_pair_index(before, after)]; }

 private:
  static std::size_t byte_pair_index(char before, char after) {
    return static_cast<std::uint8_t>(before) << 8 | static_cast<std::uint8_t>(after);
  }

  const TokenTable& spellings_;
  std::vector<std::uint32_t> ranks_;  ///< counted from 1; 0 where there is no merge
  std::bitset<1 << 16> splits_;
};

/// The byte-fallback token of each byte, such as `<0x0A>`.
using ByteTokens = std::array<Token, 256>;

/// Encodes text whose spaces are already U+2581, in O(n log n) time. It starts from characters and
/// merges the adjacent pair of lowest rank, the leftmost on a tie, until none is left. A character
/// that has no token falls back to bytes. It may stop once it has more than `max_tokens`.
std::vector<Token> bpe_encode(std::string_view text, const TokenTable& spellings,
                              const MergeTable& merges, const ByteTokens& byte_tokens,
                              std::size_t max_tokens);

}  // namespace carat
