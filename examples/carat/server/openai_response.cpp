// OpenAI's response bodies and server-sent events.
#include <fmt/format.h>
#include <utf8.h>

#include <algorithm>
#include <ctime>
#include <nlohmann/json.hpp>
#include <random>
#include <utility>
#include <vector>

#include "examples/carat/server/json.h"
#include "examples/carat/server/openai.h"

namespace carat::serve::openai {
namespace {

std::string random_id(std::string_view prefix) {
  std::random_device device;
  return fmt::format("{}{:08x}{:08x}{:08x}", prefix, device(), device(), device());
}

std::string event(std::string_view data) { return fmt::format("data: {}\n\n", data); }

const char* finish_reason(const Reply& reply) {
  if (reply.finish != Finish::end) return "length";
  return reply.message.calls.empty() ? "stop" : "tool_calls";
}

JsonValue usage_json(const Usage& usage) {
  return {{"prompt_tokens", usage.prompt},
          {"completion_tokens", usage.completion},
          {"total_tokens", usage.prompt + usage.completion},
          {"prompt_tokens_details", {{"cached_tokens", usage.cached}}},
          {"completion_tokens_details",
           {{"accepted_prediction_tokens", usage.accepted},
            {"rejected_prediction_tokens", usage.drafted - usage.accepted}}}};
}

JsonValue chat_logprobs(std::span<const Logprobs> entries) {
  const auto token_json = [](const Logprob& token) -> JsonValue {
    return {{"token", token.bytes},
            {"logprob", token.logprob},
            {"bytes", std::vector<std::uint8_t>(token.bytes.begin(), token.bytes.end())}};
  };
  JsonValue content = JsonValue::array();
  for (const Logprobs& entry : entries) {
    content.push_back(token_json(entry.chosen));
    JsonValue& top = content.back()["top_logprobs"] = JsonValue::array();
    for (const Logprob& token : entry.best) top.push_back(token_json(token));
  }
  return {{"content", std::move(content)}};
}

/// Completions use tokens as keys. Those that are not valid UTF-8 are spelt out to keep them apart.
std::string token_key(const Logprob& token) {
  if (utf8::is_valid(token.bytes.begin(), token.bytes.end())) return token.bytes;
  std::string key = "bytes:";
  for (const unsigned char byte : token.bytes) key += fmt::format("\\x{:02x}", byte);
  return key;
}

/// Advances `offset`, which counts the characters of the text.
JsonValue completion_logprobs(std::span<const Logprobs> entries, std::size_t& offset) {
  const JsonValue empty = JsonValue::array();
  JsonValue json = {{"tokens", empty},
                    {"token_logprobs", empty},
                    {"top_logprobs", empty},
                    {"text_offset", empty}};
  for (const Logprobs& entry : entries) {
    JsonValue top = JsonValue::object();
    for (const Logprob& token : entry.best) top.emplace(token_key(token), token.logprob);
    json["tokens"].push_back(token_key(entry.chosen));
    json["token_logprobs"].push_back(entry.chosen.logprob);
    json["top_logprobs"].push_back(std::move(top));
    json["text_offset"].push_back(offset);
    const auto begins_character = [](char byte) { return (byte & 0xC0) != 0x80; };
    offset += std::ranges::count_if(entry.chosen.bytes, begins_character);
  }
  return json;
}

class CompletionWriter : public ResponseWriter {
 public:
  CompletionWriter(const InferenceRequest& request, std::string model)
      : is_chat_(request.is_chat()),
        is_streamed_(request.is_streamed),
        streams_usage_(request.streams_usage),
        has_logprobs_(request.options.logprobs.has_value()),
        id_(random_id(is_chat_ ? "chatcmpl-" : "cmpl-")),
        model_(std::move(model)) {}

  std::string body(std::span<const Reply> replies, const Usage& usage) override {
    JsonValue choices = JsonValue::array();
    for (const Reply& reply : replies) {
      choice_ = {.index = static_cast<int>(choices.size())};
      const Message& message = reply.message;
      choices.push_back(choice_json(message_json({message.text, message.thought, message.calls}),
                                    logprobs_json(reply.logprobs), finish_reason(reply)));
    }
    return response(std::move(choices), usage_json(usage));
  }

  std::string begin_choice(int index) override {
    choice_ = {.index = index};
    return is_chat_ ? chunk({{"role", "assistant"}, {"content", ""}}) : "";
  }

  std::string delta(const Delta& delta) override {
    if (has_logprobs_ || !delta.calls.empty() || delta.text.empty() == delta.thought.empty())
      return chunk(message_json(delta), logprobs_json(delta.logprobs));

    // Nearly every token comes this way. Its events differ only in one string, so the rest is
    // serialized once, around a placeholder, which saves most of the work.
    const bool is_text = !delta.text.empty();
    auto& [before, after] = is_text ? choice_.text_event : choice_.thought_event;
    if (before.empty()) {
      const std::string_view placeholder = "PLACEHOLDER";
      const std::string sample =
          chunk(message_json(is_text ? Delta{.text = placeholder} : Delta{.thought = placeholder}));
      const std::string quoted = serialize(placeholder);
      before = sample.substr(0, sample.rfind(quoted));
      after = sample.substr(before.size() + quoted.size());
    }
    return fmt::format("{}{}{}", before, serialize(is_text ? delta.text : delta.thought), after);
  }

  std::string end_choice(const Reply& reply) override {
    return chunk(is_chat_ ? JsonValue::object() : "", nullptr, finish_reason(reply));
  }

  std::string end_stream(const Usage& usage) override {
    return (streams_usage_ ? event(response(JsonValue::array(), usage_json(usage))) : "") +
           event("[DONE]");
  }

  std::string fail_stream(const std::exception& error) override { return event(error_body(error)); }

 private:
  /// The choice that is being written.
  struct ChoiceState {
    int index = 0;
    int num_calls = 0;
    std::size_t text_offset = 0;
    std::pair<std::string, std::string> text_event = {};
    std::pair<std::string, std::string> thought_event = {};
  };

  std::string response(JsonValue choices, JsonValue usage = nullptr) const {
    const char* chat_object = is_streamed_ ? "chat.completion.chunk" : "chat.completion";
    JsonValue json = {{"id", id_},
                      {"created", created_},
                      {"model", model_},
                      {"object", is_chat_ ? chat_object : "text_completion"},
                      {"choices", std::move(choices)},
                      {"usage", std::move(usage)}};
    if (json["usage"].is_null()) json.erase("usage");
    return serialize(json);
  }

  JsonValue choice_json(JsonValue message, JsonValue logprobs, JsonValue finish) const {
    const char* chat_key = is_streamed_ ? "delta" : "message";
    return {{"index", choice_.index},
            {is_chat_ ? chat_key : "text", std::move(message)},
            {"logprobs", std::move(logprobs)},
            {"finish_reason", std::move(finish)}};
  }

  std::string chunk(JsonValue message, JsonValue logprobs = nullptr,
                    JsonValue finish = nullptr) const {
    return event(response(JsonValue::array(
        {choice_json(std::move(message), std::move(logprobs), std::move(finish))})));
  }

  /// Takes one delta of a stream, or else the whole answer.
  JsonValue message_json(const Delta& delta) {
    if (!is_chat_) return delta.text;
    JsonValue json = JsonValue::object();
    if (!is_streamed_) json["role"] = "assistant";
    const bool has_content = !delta.text.empty() || (!is_streamed_ && delta.calls.empty());
    json["content"] = has_content ? JsonValue(delta.text) : nullptr;
    if (!delta.thought.empty()) json["reasoning_content"] = delta.thought;
    for (const ToolCall& call : delta.calls) {
      JsonValue& entry = json["tool_calls"].emplace_back();
      if (is_streamed_) entry["index"] = choice_.num_calls++;
      entry["id"] = random_id("call_");
      entry["type"] = "function";
      entry["function"] = {{"name", call.name}, {"arguments", call.arguments}};
    }
    return json;
  }

  JsonValue logprobs_json(std::span<const Logprobs> entries) {
    if (!has_logprobs_) return nullptr;
    return is_chat_ ? chat_logprobs(entries) : completion_logprobs(entries, choice_.text_offset);
  }

  bool is_chat_;
  bool is_streamed_;
  bool streams_usage_;
  bool has_logprobs_;
  std::string id_;
  std::string model_;
  std::time_t created_ = std::time(nullptr);
  ChoiceState choice_;
};

}  // namespace

std::unique_ptr<ResponseWriter> make_writer(const InferenceRequest& request,
                                            const ServedModel& served) {
  return std::make_unique<CompletionWriter>(request, served.name);
}

std::string error_body(const std::exception& error) {
  const int status = status_of(error);
  JsonValue json = {{"message", error.what()},
                    {"type", status >= 500 ? "server_error" : "invalid_request_error"},
                    {"param", nullptr},
                    {"code", nullptr}};
  if (const auto* http = dynamic_cast<const HttpError*>(&error); http && !http->parameter.empty())
    json["param"] = http->parameter;
  if (const auto* full = dynamic_cast<const ContextFull*>(&error)) {
    // Clients such as LiteLLM recognise an overflow by these phrases, and then shorten the history.
    json["message"] =
        fmt::format("prompt is too long, as this model's maximum context length is {} tokens: {}",
                    full->context(), error.what());
    json["code"] = "context_length_exceeded";
  }
  if (status == 401) json["code"] = "invalid_api_key";
  if (status == 429) {
    json["type"] = "rate_limit_error";
    json["code"] = "rate_limit_exceeded";
  }
  return serialize({{"error", std::move(json)}});
}

}  // namespace carat::serve::openai
