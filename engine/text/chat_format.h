#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "carat/chat.h"
#include "carat/gguf.h"
#include "engine/text/vocabulary.h"

namespace carat {

/// The text with which a thought begins.
inline constexpr std::string_view thought_label = "thought\n";

/// Whether the answer is to continue the history's last message.
inline bool continues_message(std::span<const Message> history, const ChatOptions& options) {
  return options.continue_final_message && !history.empty() &&
         history.back().role == Role::assistant;
}

/// An image or a clip, and where it stands in its message's text.
struct PlacedAttachment {
  std::size_t offset = 0;
  const Image* image = nullptr;
  const Audio* audio = nullptr;
};

/// Returns a message's images and clips in the order in which a prompt has them. Throws Error for
/// an offset that is out of order, outside the text or inside a character.
std::vector<PlacedAttachment> attachments_of(const Message& message);

/// An image or an audio clip is `begin`, a `placeholder` for each of its tokens, and `end`.
struct MediaMarkers {
  Token begin;
  Token placeholder;
  Token end;
};

/// The markers: special tokens that give a conversation its structure.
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
  std::optional<MediaMarkers> image;  ///< a vocabulary may lack them
  std::optional<MediaMarkers> audio;
};

/// The chat template. It turns a conversation into a prompt, as Google's of July 2026 does:
///
///   <bos> <|turn> system \n [<|think|> \n] text tools <turn|> \n    unless it would be empty
///         <|turn> role \n text <turn|> \n                           for each turn
///         <|turn> model \n [<|channel> thought \n <channel|>]       12B and up, when not thinking
///
/// Tool calls and their results stay inside the model's turn, which then goes on.
/// The history's images and clips all appear, in their order: a user's within the text, each piece
/// of which is trimmed, and a tool's after its result. Only the format writes markers. Marker
/// strings inside a message stay text.
class ChatFormat {
 public:
  /// Throws if the vocabulary lacks a marker.
  ChatFormat(const gguf::File& file, std::shared_ptr<const Vocabulary> vocabulary);

  /// Returns the prompt for the model's next answer. Throws for a bad tool or image. Text past
  /// `max_tokens` may be left out, for a caller that would refuse so long a prompt anyway.
  std::vector<Token> prompt(std::span<const Message> history, const ChatOptions& options,
                            std::size_t max_tokens = SIZE_MAX) const;

  /// Returns the text or thought that the prompt leaves the model in the middle of. It is empty
  /// unless a message is continued.
  std::string text_so_far(std::span<const Token> prompt) const;

  /// Whether the prompt leaves the model inside a thought, as it does after a tool's result.
  bool ends_in_thought(std::span<const Token> prompt) const;

  /// How many tokens a clip of up to 30 seconds takes, not counting the two markers around them.
  int audio_tokens(std::span<const float> samples) const;

  const Vocabulary& vocabulary() const { return *vocabulary_; }
  const ChatMarkers& markers() const { return markers_; }

 private:
  /// Returns the prompt from its last special token on, or nothing if it has none.
  std::span<const Token> from_last_marker(std::span<const Token> prompt) const;

  std::shared_ptr<const Vocabulary> vocabulary_;
  ChatMarkers markers_;
  bool needs_empty_thought_;  ///< to keep the model from thinking
  bool conformer_audio_;
};

/// Writes a prompt. All the text between two markers is encoded in one piece, as in training.
class PromptWriter {
 public:
  PromptWriter(const ChatFormat& format, std::size_t max_tokens)
      : format_(format), max_tokens_(max_tokens), tokens_{format.vocabulary().bos()} {}

  const ChatFormat& format() const { return format_; }
  const ChatMarkers& markers() const { return format_.markers(); }

  PromptWriter& text(std::string_view piece) {
    pending_text_ += piece;
    return *this;
  }

  PromptWriter& marker(Token token) {
    flush();
    tokens_.push_back(token);
    return *this;
  }

  PromptWriter& quoted(std::string_view piece) {
    return marker(markers().quote).text(piece).marker(markers().quote);
  }

  std::vector<Token> finish() && {
    flush();
    return std::move(tokens_);
  }

 private:
  void flush() {
    if (tokens_.size() <= max_tokens_) {
      const std::vector<Token> encoded =
          format_.vocabulary().encode(pending_text_, max_tokens_ - tokens_.size());
      tokens_.insert(tokens_.end(), encoded.begin(), encoded.end());
    }
    pending_text_.clear();
  }

  const ChatFormat& format_;
  std::size_t max_tokens_;
  std::vector<Token> tokens_;
  std::string pending_text_;
};

}  // namespace carat
