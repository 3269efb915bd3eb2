#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "carat/chat.h"
#include "carat/gguf.h"
#include "engine/text/vocabulary.h"

namespace carat {

/// The text with which a thought begins.
inline constexpr std::string_view thought_label = "thought\n";

/// The tokens that give a conversation its structure.
struct ChatMarkers {
  Token turn_begin;
  Token turn_end;
  Token think;
  Token channel_begin;
  Token channel_end;
};

/// Turns a conversation into a prompt, as Google's template of July 2026 does:
///
///   <bos> <|turn> system \n [<|think|> \n] text <turn|> \n     if thinking, or there is text
///         <|turn> role \n text <turn|> \n                      for each turn
///         <|turn> model \n [<|channel> thought \n <channel|>]  12B and up, when not thinking
///
/// Only the format writes markers. Marker strings inside a message stay text.
class ChatFormat {
 public:
  /// Throws if the vocabulary lacks a marker.
  ChatFormat(const gguf::File& file, std::shared_ptr<const Vocabulary> vocabulary);

  /// The tokens that the model's next answer continues.
  std::vector<Token> prompt(std::span<const Message> history, const ChatOptions& options) const;

  const Vocabulary& vocabulary() const { return *vocabulary_; }
  const ChatMarkers& markers() const { return markers_; }

 private:
  std::shared_ptr<const Vocabulary> vocabulary_;
  ChatMarkers markers_;
  bool needs_empty_thought_;  ///< to keep it from thinking
};

}  // namespace carat
