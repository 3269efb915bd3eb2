#pragma once

#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "carat/chat.h"
#include "engine/sampling/grammar/matcher.h"
#include "engine/text/chat_format.h"

namespace carat {

/// Which tokens keep an answer within its schema and its tools' schemas. Whatever it allows can
/// still be brought to a valid end. No mask is kept: the sampler asks about the few that matter.
class Constraint {
 public:
  /// Throws for a schema that is bad or cannot be enforced. `room` is the most tokens that the
  /// answer may take. `format` outlives it.
  Constraint(const ChatFormat& format, std::span<const Token> prompt, const ChatOptions& options,
             int room);

  bool allows(Token token) { return after(token).has_value(); }

  /// All of them, in time that grows with their number. Valid until the next call.
  std::span<const Token> allowed();

  /// `token` is allowed.
  void accept(Token token);

  /// Whether only markers can be forbidden.
  bool allows_any_text();

  /// Whether much of the vocabulary seems to be allowed, as inside a string.
  bool is_roomy();

 private:
  std::optional<Matcher::State> after(Token token);
  std::optional<Matcher::State> after(std::string_view bytes);
  bool must_end_thought() const { return in_thought_ && thought_room_ <= 0; }

  const TokenTrie& trie_;
  const ChatMarkers& markers_;
  bool in_thought_;
  int thought_room_;  ///< tokens
  Matcher matcher_;
  Matcher::State state_ = Matcher::start;
  /// States come again, as with each item of an array.
  std::unordered_map<Matcher::State, std::vector<Token>> allowed_;
  std::size_t allowed_count_ = 0;
};

}  // namespace carat
