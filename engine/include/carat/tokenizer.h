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

/// Gemma 4's byte-pair encoding. Cheap to copy and safe to share between threads.
class CARAT_EXPORT Tokenizer {
 public:
  /// Reads only the vocabulary of a GGUF file.
  static Tokenizer load(const std::filesystem::path& path);

  /// Adds no BOS. Marker strings such as `<turn|>` stay plain text.
  std::vector<Token> encode(std::string_view text) const;

  /// Always valid UTF-8: bytes that form no character become U+FFFD. Markers appear as their text.
  std::string decode(std::span<const Token> tokens) const;

  /// The token spelt exactly so in the vocabulary, such as `<turn|>`.
  std::optional<Token> find(std::string_view spelling) const;

  /// The token with which every sequence must begin.
  Token bos() const;

  int size() const;

 private:
  friend class Model;
  explicit Tokenizer(std::shared_ptr<const Vocabulary> vocabulary);

  std::shared_ptr<const Vocabulary> vocabulary_;
};

}  // namespace carat
