#pragma once

#include <optional>
#include <string>

#include "carat/chat.h"
#include "engine/text/call_parser.h"
#include "engine/text/chat_format.h"
#include "engine/text/utf8.h"

namespace carat {

/// Splits generated tokens into the answer, the thoughts and the tool calls. It goes by token, so
/// text that only spells a marker is text; and it takes thoughts that are empty, repeated,
/// unlabelled or unclosed. A call that is cut short is dropped.
class ReplyParser {
 public:
  struct Options {
    bool in_thought = false;  ///< at the start
    bool with_calls = false;  ///< which a Constraint keeps well formed
    bool raw = false;         ///< everything is the answer, and markers are spelt out
  };

  /// `format` outlives the parser.
  ReplyParser(const ChatFormat& format, Options options)
      : format_(format),
        options_(options),
        part_(options.in_thought ? Part::thought : Part::answer) {}

  /// What the token adds to the message, which may be nothing. Valid until the next call.
  Delta push(Token token);

  /// What was still held back.
  Delta finish();

  bool is_in_answer() const { return part_ == Part::answer && !call_; }

  /// All the deltas so far, joined.
  const Message& message() const { return message_; }

 private:
  enum class Part { answer, label, thought };

  void take_marker(Token token);
  void add(std::string_view bytes);
  void begin(Part part);
  std::string& destination();
  Delta take_delta();

  const ChatFormat& format_;
  Options options_;
  Message message_ = {.role = Role::assistant};
  Part part_;
  std::optional<CallParser> call_;
  std::string label_;  ///< the start of a thought, for as long as it could be the label
  utf8::Stream stream_;
  std::size_t text_taken_ = 0;
  std::size_t thought_taken_ = 0;
  std::size_t calls_taken_ = 0;
};

}  // namespace carat
