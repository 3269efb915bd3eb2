#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "carat/gguf.h"
#include "carat/tokenizer.h"
#include "engine/text/encoder.h"
#include "engine/text/merge_table.h"
#include "engine/text/spelling_table.h"

namespace carat {

/// A model's tokens and how text maps to them. It keeps nothing of the file, and never changes.
class Vocabulary {
 public:
  /// More than twice what the longest context can hold.
  static constexpr std::size_t max_text_bytes = 64 << 20;

  explicit Vocabulary(const gguf::File& file);
  Vocabulary(const Vocabulary&) = delete;
  Vocabulary& operator=(const Vocabulary&) = delete;

  int size() const { return spellings_.size(); }

  /// Adds no BOS, and marker strings stay text. A byte that is not UTF-8 becomes a byte token.
  std::vector<Token> encode(std::string_view text) const;

  /// Appends the bytes that a token stands for, which need not be whole characters.
  void append_bytes(Token token, std::string& bytes) const;

  /// The first token spelt exactly so. Special tokens are found this way: their types vary by file.
  std::optional<Token> find(std::string_view spelling) const { return spellings_.find(spelling); }

  /// As `find`, but throws an error that names the file if there is none.
  Token require(const gguf::File& file, std::string_view spelling) const;

  Token bos() const { return bos_; }

  /// Whether generation stops at it: `<eos>`, `<turn|>` or `<|tool_response>`.
  bool is_end(Token token) const;
  std::span<const Token> end_tokens() const { return end_; }

  /// Whether it is one of the format's markers, which are never part of an answer's text.
  bool is_special(Token token) const;

  /// The tokens that must never be sampled, ascending.
  std::span<const Token> suppressed() const { return suppressed_; }

 private:
  std::optional<char> byte_of(Token token) const;

  SpellingTable spellings_;
  MergeTable merges_;
  ByteTokens byte_tokens_ = {};
  Token bos_;
  std::vector<Token> end_;
  std::vector<Token> special_;
  std::vector<Token> suppressed_;
};

}  // namespace carat
