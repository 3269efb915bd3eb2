// OpenAI's request bodies, as the library's types. Bad ones throw HttpError, naming the field.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "carat/scheduler.h"
#include "examples/carat/server/images.h"

namespace carat::serve {

/// How the answers to a request are to be sent.
struct Delivery {
  int choices = 1;  ///< for each prompt
  bool is_streamed = false;
  bool streams_usage = false;
};

struct ChatRequest {
  std::vector<Message> messages;
  ChatOptions options;
  Delivery delivery;
};

struct CompletionRequest {
  std::vector<std::vector<Token>> prompts;
  CompletionOptions options;
  Delivery delivery;
};

ChatRequest parse_chat(std::string_view json, const Tokenizer& tokenizer,
                       const ChatOptions& defaults, ImageReader& images);
CompletionRequest parse_completion(std::string_view json, const Tokenizer& tokenizer,
                                   const ChatOptions& defaults);
std::vector<Token> parse_tokenize(std::string_view json, const Tokenizer& tokenizer);

}  // namespace carat::serve
