#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "carat/chat.h"
#include "engine/sampling/grammar/answer_grammar.h"
#include "engine/sampling/grammar/matcher.h"
#include "engine/text/chat_format.h"

namespace carat {

/// Constrained decoding: tells which tokens keep an answer within its schema and its tools'
/// schemas. Whatever it allows can still be brought to a valid end. It builds no token mask; the
/// sampler asks about the few tokens that matter.
class Constraint {
 public:
  /// Throws for a schema that is bad or cannot be enforced. `max_tokens` is the most tokens that
  /// the answer may take. `format` outlives it.
  Constraint(const ChatFormat& format, std::span<const Token> prompt, const ChatOptions& options,
             int max_tokens);

  /// If a very ambiguous grammar takes too much work, it refuses the rest of a position's tokens.
  bool allows(Token token) { return !is_overdrawn() && after(token).has_value(); }

  /// Lists the allowed tokens, in time proportional to their number. Valid until the next call.
  std::span<const Token> allowed();

  /// Advances past a token, which must be allowed.
  void accept(Token token);

  /// Whether every token is allowed, special tokens apart.
  bool allows_any_text();

  /// Whether much of the vocabulary seems to be allowed, as inside a string.
  bool allows_most_tokens();

 private:
  std::optional<Matcher::State> after(Token token);
  std::optional<Matcher::State> after(std::string_view bytes);
  bool find_allowed(std::vector<Token>& tokens);
  bool is_overdrawn() const;
  void follow_fewer_parses();
  void restart(int max_parses);
  bool must_end_thought() const { return in_thought_ && thought_budget_ <= 0; }

  const TokenTrie& trie_;
  const ChatMarkers& markers_;
  std::vector<std::pair<Token, Symbol>> special_symbols_;  ///< the special tokens in the grammar
  bool in_thought_;
  int thought_budget_;  ///< in tokens
  std::shared_ptr<const AnswerGrammar> grammar_;
  Matcher matcher_;
  std::int64_t work_limit_;  ///< for the matcher, until the next token
  Matcher::State state_ = Matcher::start;
  /// A cache for `allowed`. States recur, as with each item of an array.
  std::unordered_map<Matcher::State, std::vector<Token>> allowed_;
  std::size_t allowed_count_ = 0;
};

}  // namespace carat
