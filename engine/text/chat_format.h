#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "carat/chat.h"
#include "carat/gguf.h"
#include "engine/text/vocabulary.h"

namespace carat {

class TokenTrie;

/// The text with which a thought begins.
inline constexpr std::string_view thought_label = "thought\n";

/// An image is `begin`, a `placeholder` for each of its tokens, and `end`.
struct ImageMarkers {
  Token begin;
  Token placeholder;
  Token end;
};

/// The tokens that give a conversation its structure.
struct ChatMarkers {
  Token turn_begin;
  Token turn_end;
  Token think;
  Token channel_begin;
  Token channel_end;
  Token tool_begin;
  Token tool_end;
  Token call_begin;
  Token call_end;
  Token result_begin;
  Token result_end;
  Token quote;
  std::optional<ImageMarkers> image;  ///< a vocabulary may lack them
};

/// Turns a conversation into a prompt, as Google's template of July 2026 does:
///
///   <bos> <|turn> system \n [<|think|> \n] text tools <turn|> \n    unless it would be empty
///         <|turn> role \n text <turn|> \n                           for each turn
///         <|turn> model \n [<|channel> thought \n <channel|>]       12B and up, when not thinking
///
/// Tool calls and their results stay inside the model's turn, which then goes on.
/// The history's images all appear, in their order: a user's within the text, each piece of which
/// is trimmed, and a tool's after its result.
/// Only the format writes markers. Marker strings inside a message stay text.
class ChatFormat {
 public:
  /// Throws if the vocabulary lacks a marker.
  ChatFormat(const gguf::File& file, std::shared_ptr<const Vocabulary> vocabulary);

  /// The tokens that the model's next answer continues. Throws for a bad tool, call, result or
  /// image.
  std::vector<Token> prompt(std::span<const Message> history, const ChatOptions& options) const;

  /// Whether the prompt leaves the model inside a thought, as it does after a tool's result.
  bool ends_in_thought(std::span<const Token> prompt) const;

  /// Made when first asked for, as only constrained answers need it.
  const TokenTrie& trie() const;

  const Vocabulary& vocabulary() const { return *vocabulary_; }
  const ChatMarkers& markers() const { return markers_; }

 private:
  std::shared_ptr<const Vocabulary> vocabulary_;
  ChatMarkers markers_;
  bool needs_empty_thought_;  ///< to keep it from thinking
  mutable std::once_flag trie_is_made_;
  mutable std::shared_ptr<const TokenTrie> trie_;
};

}  // namespace carat
