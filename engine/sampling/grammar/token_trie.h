#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/sampling/grammar/matcher.h"
#include "engine/text/chat_format.h"

namespace carat {

/// The vocabulary as a grammar sees it: each token is bytes or a marker. It never changes.
class TokenTrie {
 public:
  explicit TokenTrie(const ChatFormat& format);

  /// Empty for a special token.
  std::string_view bytes(Token token) const {
    return std::string_view(bytes_).substr(starts_[token], starts_[token + 1] - starts_[token]);
  }

  /// The special tokens that a grammar can ask for.
  std::span<const std::pair<Token, Symbol>> markers() const { return markers_; }

  /// Appends every token that can follow the state. It takes time in proportion to their number.
  void find_allowed(Matcher& matcher, Matcher::State state, std::vector<Token>& allowed) const;

 private:
  /// A node of the trie of all tokens. Each is followed by its descendants, so a walk only ever
  /// moves forward. A token with the same bytes as another has a node of its own.
  struct Node {
    Token token;        ///< that ends here, or -1
    std::uint32_t end;  ///< the index past its descendants
    std::uint16_t depth;
    unsigned char byte;
  };

  void plant(std::vector<Token> tokens);

  std::string bytes_;
  std::vector<std::uint32_t> starts_;
  std::vector<Node> trie_;
  std::vector<std::pair<Token, Symbol>> markers_;
};

}  // namespace carat
