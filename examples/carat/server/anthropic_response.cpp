// The response bodies, server-sent events and errors of Anthropic's Messages API.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "examples/carat/server/block_writer.h"
#include "examples/carat/server/protocols.h"

namespace carat::serve::anthropic {
namespace {

using Kind = AnswerBlock::Kind;

const char* stop_reason(const Reply& reply) {
  if (reply.finish == Finish::context) return "model_context_window_exceeded";
  if (reply.finish != Finish::end) return "max_tokens";
  if (!reply.message.calls.empty()) return "tool_use";
  return reply.reason == FinishReason::stop_string ? "stop_sequence" : "end_turn";
}

JsonValue stop_json(const Reply& reply) {
  const std::string_view reason = stop_reason(reply);
  return {{"stop_reason", reason},
          {"stop_sequence", reason == "stop_sequence" ? JsonValue(reply.stop_string) : nullptr}};
}

/// Unlike OpenAI's, these input tokens do not include those that were found in the cache.
JsonValue usage_json(const Statistics& usage) {
  return {{"input_tokens", usage.prompt_tokens - usage.cached_tokens},
          {"cache_creation_input_tokens", 0},
          {"cache_read_input_tokens", usage.cached_tokens},
          {"output_tokens", usage.generated_tokens},
          {"output_tokens_details", {{"thinking_tokens", usage.thought_tokens}}}};
}

/// Clients send back only a thought that has a signature, so each gets one. It is never checked.
std::string block_json(const AnswerBlock& block) {
  const bool is_empty = block.content.empty();
  if (block.kind == Kind::text) return serialize({{"type", "text"}, {"text", block.content}});
  if (block.kind == Kind::thought) {
    return serialize({{"type", "thinking"},
                      {"thinking", block.content},
                      {"signature", is_empty ? "" : block.id}});
  }
  return with_member(
      serialize({{"type", "tool_use"}, {"id", "toolu_" + block.id}, {"name", block.name}}), "input",
      is_empty ? "{}" : block.content);
}

class MessageWriter : public BlockWriter {
 public:
  MessageWriter(std::string model, int prompt_tokens)
      : model_(std::move(model)), prompt_tokens_(prompt_tokens) {}

  /// What the cache holds of the prompt is known only later, and comes with `message_delta`.
  std::string begin_choice(int /*index*/) override {
    JsonValue message = message_json({.prompt_tokens = prompt_tokens_});
    message["content"] = JsonValue::array();
    return event("message_start", {{"message", std::move(message)}});
  }

  std::string end_stream(const Statistics& usage) override {
    return event("message_delta", {{"delta", stop_json(reply())}, {"usage", usage_json(usage)}}) +
           event("message_stop");
  }

  std::string fail_stream(const std::exception& error) override {
    return server_sent_event(error_body(error), "error");
  }

  std::string keep_alive() override { return event("ping"); }

 private:
  std::string whole_body() override {
    JsonValue message = message_json(reply().statistics);
    message.update(stop_json(reply()));
    std::vector<std::string> content;
    for (const AnswerBlock& block : blocks()) content.push_back(block_json(block));
    return with_member(serialize(message), "content", fmt::format("[{}]", fmt::join(content, ",")));
  }

  std::string begin_block(const AnswerBlock& block) override {
    return event("content_block_start",
                 {{"index", block.index}, {"content_block", JsonValue::parse(block_json(block))}});
  }

  std::string extend_block(const AnswerBlock& block, std::string_view piece,
                           std::span<const Logprobs> /*logprobs*/) override {
    if (block.kind == Kind::text) return block_delta(block, "text_delta", "text", piece);
    if (block.kind == Kind::thought) return block_delta(block, "thinking_delta", "thinking", piece);
    return block_delta(block, "input_json_delta", "partial_json", piece);
  }

  std::string end_block(const AnswerBlock& block) override {
    const std::string signature = block.kind == Kind::thought
                                      ? block_delta(block, "signature_delta", "signature", block.id)
                                      : "";
    return signature + event("content_block_stop", {{"index", block.index}});
  }

  JsonValue message_json(const Statistics& usage) const {
    return {{"id", id_},
            {"type", "message"},
            {"role", "assistant"},
            {"model", model_},
            {"stop_reason", nullptr},
            {"stop_sequence", nullptr},
            {"usage", usage_json(usage)}};
  }

  static std::string block_delta(const AnswerBlock& block, const char* type, const char* key,
                                 std::string_view piece) {
    return event("content_block_delta",
                 {{"index", block.index}, {"delta", {{"type", type}, {key, piece}}}});
  }

  static std::string event(const char* type, const JsonValue& members = JsonValue::object()) {
    JsonValue data = {{"type", type}};
    data.update(members);
    return server_sent_event(serialize(data), type);
  }

  std::string id_ = random_id("msg_");
  std::string model_;
  int prompt_tokens_;
};

const char* error_type(int status) {
  switch (status) {
    case 401:
      return "authentication_error";
    case 403:
      return "permission_error";
    case 404:
      return "not_found_error";
    case 413:
      return "request_too_large";
    case 429:
      return "rate_limit_error";
    default:
      return status >= 500 ? "api_error" : "invalid_request_error";
  }
}

}  // namespace

std::unique_ptr<ResponseWriter> make_writer(const RequestSource& source,
                                            const InferenceRequest& request) {
  // A stream's first event has the size of the prompt, and is sent before the scheduler reports it.
  const std::size_t prompt_tokens =
      request.is_streamed ? apply_template(source.served, request).size() : 0;
  return std::make_unique<MessageWriter>(source.served.name, static_cast<int>(prompt_tokens));
}

std::string error_body(const std::exception& error) {
  std::string message = error.what();
  if (const auto* full = dynamic_cast<const ContextFull*>(&error)) {
    // Clients recognise an overflow by Anthropic's own wording, and then shorten the history.
    message =
        fmt::format("prompt is too long: {} tokens > {} maximum", full->needed(), full->context());
  }
  return serialize({{"type", "error"},
                    {"error", {{"type", error_type(status_of(error))}, {"message", message}}},
                    {"request_id", nullptr}});
}

}  // namespace carat::serve::anthropic
