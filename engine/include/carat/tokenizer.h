#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "carat/export.h"

namespace carat {

using Token = std::int32_t;

class Vocabulary;

/// Gemma 4's byte-pair encoding (BPE). It is cheap to copy and safe to share between threads.
class CARAT_EXPORT Tokenizer {
 public:
  /// Reads only the vocabulary of a GGUF file.
  static Tokenizer load(const std::filesystem::path& path);

  /// Adds no BOS token. The spellings of special tokens, such as `<turn|>`, stay plain text.
  std::vector<Token> encode(std::string_view text) const;

  /// As `encode`, but the spellings of special tokens become those tokens. It is for prompts that
  /// you have templated yourself, and not for a user's text.
  std::vector<Token> encode_special(std::string_view text) const;

  /// Returns the bytes that a token stands for, which need not be whole characters.
  std::string bytes(Token token) const;

  /// Returns valid UTF-8, in which bytes that form no character become U+FFFD. Special tokens are
  /// spelt out.
  std::string decode(std::span<const Token> tokens) const;

  /// Returns the token that has exactly this spelling in the vocabulary, such as `<turn|>`.
  std::optional<Token> find(std::string_view spelling) const;

  /// The BOS token, with which every sequence must begin.
  Token bos() const;

  /// The tokens that end an answer: `<eos>`, `<turn|>` and `<|tool_response>`.
  std::span<const Token> end_tokens() const;

  /// The size of the vocabulary.
  int size() const;

 private:
  friend class Model;
  explicit Tokenizer(std::shared_ptr<const Vocabulary> vocabulary);

  std::shared_ptr<const Vocabulary> vocabulary_;
};

}  // namespace carat
