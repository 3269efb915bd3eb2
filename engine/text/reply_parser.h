#pragma once

#include <string>

#include "carat/chat.h"
#include "engine/text/chat_format.h"
#include "engine/text/utf8.h"

namespace carat {

/// Splits generated tokens into the answer and the thoughts. It goes by token, so text that only
/// spells a marker is text; and it takes blocks that are empty, repeated, unlabelled or unclosed.
class ReplyParser {
 public:
  /// `format` outlives the parser.
  explicit ReplyParser(const ChatFormat& format) : format_(format) {}

  /// What the token adds to the message, which may be nothing. Valid until the next call.
  Delta push(Token token);

  /// What was still held back.
  Delta finish();

  /// All the deltas so far, joined.
  const Message& message() const { return message_; }

 private:
  enum class Part { answer, label, thought };

  void add(std::string_view bytes);
  void begin(Part part);
  std::string& destination();
  Delta take_delta();

  const ChatFormat& format_;
  Message message_ = {.role = Role::assistant};
  Part part_ = Part::answer;
  std::string label_;  ///< the start of a thought, for as long as it could be the label
  utf8::Stream stream_;
  std::size_t text_taken_ = 0;
  std::size_t thought_taken_ = 0;
};

}  // namespace carat
