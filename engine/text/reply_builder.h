#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "carat/chat.h"
#include "engine/text/reply_parser.h"

namespace carat {

/// A token as it was drawn.
struct Draw {
  Token token = 0;
  bool is_end = false;
  std::optional<Logprobs> logprobs = {};
};

/// Makes the deltas and the reply that a caller sees, holding back text that may begin a stop
/// string.
class ReplyBuilder {
 public:
  /// For a chat, and for a raw completion. They throw for a bad stop string.
  ReplyBuilder(const ChatFormat& format, std::span<const Token> prompt, const ChatOptions& options);
  ReplyBuilder(const ChatFormat& format, std::vector<std::string> stops);

  /// Returns false once the text has reached a stop string.
  bool push(const Draw& draw, const Chat::OnDelta& on_delta);

  Reply finish(const Generation& generation, const Chat::OnDelta& on_delta) &&;

 private:
  ReplyBuilder(const ChatFormat& format, ReplyParser::Options options,
               std::vector<std::string> stops);

  std::size_t settled_size();
  void deliver(Delta delta, std::size_t text_end, const Chat::OnDelta& on_delta);

  ReplyParser parser_;
  std::vector<std::string> stops_;
  bool is_stopped_ = false;
  std::size_t text_delivered_ = 0;
  std::vector<Logprobs> logprobs_;
  std::size_t logprobs_delivered_ = 0;
};

}  // namespace carat
