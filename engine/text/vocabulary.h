#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "carat/gguf.h"
#include "carat/tokenizer.h"
#include "engine/text/bpe.h"

namespace carat {

class Vocabulary;

/// A trie of the bytes of all ordinary tokens, which constrained decoding walks.
class TokenTrie {
 public:
  /// Real tokens have at most 93 bytes. Leaving out any longer than this bounds the depth.
  static constexpr std::size_t max_depth = 512;

  /// A token with the same bytes as another has a node of its own.
  struct Node {
    Token token;        ///< the token that ends here, or -1
    std::uint32_t end;  ///< the index past the node's descendants
    std::uint16_t depth;
    unsigned char byte;
  };

  explicit TokenTrie(const Vocabulary& vocabulary);

  /// Returns no bytes for a special token.
  std::string_view bytes(Token token) const {
    return std::string_view(bytes_).substr(starts_[token], starts_[token + 1] - starts_[token]);
  }

  /// The nodes are in preorder, so a walk only ever moves forward.
  std::span<const Node> nodes() const { return nodes_; }

 private:
  void build_nodes(std::vector<Token> tokens);

  std::string bytes_;
  std::vector<std::uint32_t> starts_;
  std::vector<Node> nodes_;
};

/// The tokenizer: a model's tokens, and how text maps to them. It keeps nothing of the file, and
/// any number of threads may use it at once.
class Vocabulary {
 public:
  /// This is more than twice what the longest context can hold.
  static constexpr std::size_t max_text_bytes = 64 << 20;

  explicit Vocabulary(const gguf::File& file);
  Vocabulary(const Vocabulary&) = delete;
  Vocabulary& operator=(const Vocabulary&) = delete;

  int size() const { return spellings_.size(); }

  /// Adds no BOS, and the spellings of special tokens stay text. A byte that is not UTF-8 becomes
  /// a byte token. It may stop once it has more than `max_tokens`.
  std::vector<Token> encode(std::string_view text, std::size_t max_tokens = SIZE_MAX) const;

  /// The same, but the spellings of special tokens become those tokens.
  std::vector<Token> encode_special(std::string_view text) const;

  /// Appends the bytes that a token stands for, which need not be whole characters.
  void append_bytes(Token token, std::string& bytes) const;

  /// Returns the first token with this spelling. Special tokens are found by spelling, because
  /// files disagree on their token types.
  std::optional<Token> find(std::string_view spelling) const { return spellings_.find(spelling); }

  /// As `find`, but throws an error that names the file if there is none.
  Token require(const gguf::File& file, std::string_view spelling) const;

  Token bos() const { return bos_; }

  /// Whether generation stops at it: `<eos>`, `<turn|>` or `<|tool_response>`.
  bool is_end(Token token) const;
  std::span<const Token> end_tokens() const { return end_; }

  /// Whether it is a special token of the chat template, which is never part of an answer's text.
  bool is_special(Token token) const;

  /// The tokens that must never be sampled, ascending.
  std::span<const Token> suppressed() const { return suppressed_; }

  /// The trie is built at the first call, since only constrained decoding needs it.
  const TokenTrie& trie() const;

 private:
  std::optional<char> byte_of(Token token) const;

  TokenTable spellings_;
  MergeTable merges_;
  ByteTokens byte_tokens_ = {};
  Token bos_;
  std::vector<Token> end_;
  std::vector<Token> special_;
  std::vector<Token> suppressed_;
  mutable std::once_flag trie_is_built_;
  mutable std::optional<TokenTrie> trie_;
};

}  // namespace carat
