#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "carat/gguf.h"
#include "carat/tokenizer.h"

namespace carat {

/// Maps tokens to their spellings and back. Among equal spellings, the first token is found.
class SpellingTable {
 public:
  // Gemma 4 has 262,144 tokens, the longest of 93 bytes.
  static constexpr std::size_t max_tokens = 1 << 20;
  static constexpr std::size_t max_token_bytes = 1024;
  static constexpr std::size_t max_total_bytes = 32 << 20;

  /// Reads `tokenizer.ggml.tokens`.
  explicit SpellingTable(const gguf::File& file);

  int size() const { return static_cast<int>(starts_.size()) - 1; }

  /// Where a token begins when all are spelt back to back; for `size()`, where the last one ends.
  std::size_t offset(Token token) const { return starts_[token]; }

  std::string_view operator[](Token token) const {
    return {bytes_.data() + offset(token), offset(token + 1) - offset(token)};
  }

  std::optional<Token> find(std::string_view spelling) const;

 private:
  struct Place {
    std::size_t slot;  ///< holds the spelling, or is free for it
    std::uint32_t tag;
  };

  Place locate(std::string_view spelling) const;

  std::string bytes_;
  std::vector<std::uint32_t> starts_;
  std::uint64_t seed_;  ///< random, so that no file can be made to collide
  /// Open addressing, at most half full; 0 is free. The tag spares a probe that misses two reads.
  ///
  ///   | 11 bits: tag, from the hash | 21 bits: token + 1 |
  std::vector<std::uint32_t> slots_;
};

}  // namespace carat
