// The output parser: from sampled tokens to text, thoughts, tool calls and stop strings.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "carat/chat.h"
#include "engine/text/chat_format.h"
#include "engine/text/utf8.h"

namespace carat {

/// Rewrites what stands between a call's two markers, `call:NAME{key:value}`, as a name and JSON.
/// It checks nothing, since constrained decoding allows only well-formed calls.
class CallParser {
 public:
  void add(std::string_view bytes);
  void quote();

  /// Returns the name, which is whole once there are any arguments.
  std::string name() const { return name_.substr(name_.find(':') + 1); }
  /// The JSON so far. It grows with each character of a key or a value, and is always valid UTF-8.
  const std::string& arguments() const { return json_; }

 private:
  enum class Part { name, before_key, bare_key, string, value };

  void add(char byte);
  void add_to_value(char byte);
  void add_to_string(std::string_view bytes);
  void add_quotation_mark();
  void add_escaped(std::string_view characters);

  Part part_ = Part::name;
  std::string name_;
  std::string json_;
  std::string open_;  ///< the brackets not yet closed
  Utf8Decoder decoder_;
};

/// Splits generated tokens into the answer, the thoughts and the tool calls. It looks at tokens, so
/// text that merely spells a marker stays text. A thought may be empty, repeated, unlabelled or
/// unclosed. A call that is cut short is dropped.
///
/// Models sometimes leave out an opening marker. So the label at the start of an answer opens a
/// thought where one is likely, and `call:NAME` at the start of a line opens a call of that tool.
/// Text is held back for as long as it could become either.
class ReplyParser {
 public:
  struct Options {
    bool in_thought = false;  ///< the prompt ends inside a thought
    bool with_calls = false;  ///< tool calls are parsed
    bool raw = false;         ///< everything is the answer, and markers are spelt out
    bool stream_calls = false;
    bool expects_thought = false;  ///< the label is enough to open a thought
    bool is_continued = false;     ///< the answer's text began in the prompt
    bool at_line_start = true;
    std::vector<std::string> call_openings = {};  ///< `call:NAME` of each tool that may be called

    static Options for_chat(const ChatFormat& format, std::span<const Token> prompt,
                            const ChatOptions& options);
  };

  /// `format` outlives the parser.
  ReplyParser(const ChatFormat& format, Options options)
      : format_(format),
        options_(std::move(options)),
        part_(options_.in_thought ? Part::thought : Part::answer) {}

  /// Returns what the token adds to the message, if anything. It is valid until the next call.
  Delta push(Token token);

  /// Returns what was still held back.
  Delta finish();

  bool is_in_answer() const { return part_ == Part::answer && !call_; }
  bool is_in_thought() const { return part_ != Part::answer; }
  bool is_holding_text() const { return !held_.empty(); }

  /// If the last token has opened a call without its marker, this is the call's `call:NAME`.
  const std::string& unmarked_call() const { return unmarked_call_; }

  /// How many tokens have added to the thought. Its markers and label do not count.
  int num_thought_tokens() const { return num_thought_tokens_; }

  /// All the deltas so far, joined.
  const Message& message() const { return message_; }

 private:
  enum class Part { answer, label, thought };

  void take_marker(Token token);
  void add(std::string_view bytes);
  void add_to_answer(std::string_view bytes);
  void add_to_label(std::string_view bytes);
  void begin(Part part);
  void begin_call();
  std::string& destination();
  std::span<const CallDelta> take_call_delta();
  Delta take_delta();

  const ChatFormat& format_;
  Options options_;
  Message message_ = {.role = Role::assistant};
  Part part_;
  std::optional<CallParser> call_;
  std::string label_;  ///< the start of a thought, for as long as it could be the label
  std::string held_;   ///< text that could be a thought or a call without its marker
  std::string unmarked_call_;
  Utf8Decoder decoder_;
  int num_thought_tokens_ = 0;
  CallDelta call_delta_;
  std::size_t text_taken_ = 0;
  std::size_t thought_taken_ = 0;
  std::size_t calls_taken_ = 0;
  std::size_t arguments_taken_ = 0;
};

struct SampledToken {
  Token token = 0;
  bool is_end = false;
  std::optional<Logprobs> logprobs = {};
};

/// Makes the deltas and the reply that a caller sees, holding back text that may begin a stop
/// string.
class ReplyBuilder {
 public:
  /// The first is for a chat, and the second for a raw completion. Both throw for a bad stop
  /// string.
  ReplyBuilder(const ChatFormat& format, std::span<const Token> prompt, const ChatOptions& options);
  ReplyBuilder(const ChatFormat& format, std::vector<std::string> stops);

  /// Returns false once the text has reached a stop string.
  bool push(const SampledToken& sampled, const Chat::OnDelta& on_delta);

  Reply finish(const Generation& generation, const Chat::OnDelta& on_delta) &&;

 private:
  ReplyBuilder(const ChatFormat& format, ReplyParser::Options options,
               std::vector<std::string> stops);

  std::size_t deliverable_size();
  FinishReason reason_for(Finish finish) const;
  void deliver(Delta delta, std::size_t text_end, const Chat::OnDelta& on_delta);

  ReplyParser parser_;
  std::vector<std::string> stops_;
  std::string stop_string_;  ///< the one that the text has reached, if any
  std::size_t text_delivered_ = 0;
  std::vector<Logprobs> logprobs_;
  std::size_t logprobs_delivered_ = 0;
};

}  // namespace carat
