// The response bodies, server-sent events and errors of OpenAI's Chat Completions and Completions.
#include <fmt/format.h>
#include <utf8.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <limits>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "examples/carat/server/protocols.h"

namespace carat::serve::openai {
namespace {

/// While a call is held back until it is whole, an empty chunk goes out for this many of its
/// pieces. A piece has at least one character, which takes at most 4 tokens, so that is within 32.
constexpr int call_pieces_per_chunk = 8;

const char* finish_reason(const Reply& reply) {
  if (reply.finish != Finish::end) return "length";
  return reply.message.calls.empty() ? "stop" : "tool_calls";
}

JsonValue usage_json(const Statistics& usage) {
  return {{"prompt_tokens", usage.prompt_tokens},
          {"completion_tokens", usage.generated_tokens},
          {"total_tokens", usage.prompt_tokens + usage.generated_tokens},
          {"prompt_tokens_details", {{"cached_tokens", usage.cached_tokens}}},
          {"completion_tokens_details",
           {{"reasoning_tokens", usage.thought_tokens},
            {"accepted_prediction_tokens", usage.accepted_tokens},
            {"rejected_prediction_tokens", usage.drafted_tokens - usage.accepted_tokens}}}};
}

/// In the form that llama-server gives them.
JsonValue timings_json(const Statistics& usage) {
  const Throughput prefill = Throughput::of_prefill(usage);
  const Throughput decode = Throughput::of_decode(usage);
  return {{"cache_n", usage.cached_tokens},
          {"prompt_n", prefill.tokens},
          {"prompt_ms", 1000 * prefill.seconds},
          {"prompt_per_token_ms", prefill.milliseconds_each()},
          {"prompt_per_second", prefill.per_second()},
          {"predicted_n", usage.generated_tokens},
          {"predicted_ms", 1000 * decode.seconds},
          {"predicted_per_token_ms", decode.milliseconds_each()},
          {"predicted_per_second", decode.per_second()},
          {"draft_n", usage.drafted_tokens},
          {"draft_n_accepted", usage.accepted_tokens}};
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
    JsonValue top = std::isnan(entry.chosen.logprob) ? nullptr : JsonValue::object();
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

/// Adds the prompt to the text and the log probabilities of a reply. It is the prompt as the client
/// gave it, so that the client's own count of its tokens tells where the answer begins.
Reply with_prompt(Reply reply, const RawPrompt& prompt, const Tokenizer& tokenizer) {
  const std::span<const Token> given =
      std::span(prompt.tokens).subspan(prompt.has_added_bos ? 1 : 0);
  reply.message.text.insert(0, tokenizer.decode(given));

  // NaN is written as null. That is what OpenAI gives the first token, which follows nothing.
  constexpr float none = std::numeric_limits<float>::quiet_NaN();
  std::vector<Logprobs> entries = std::move(reply.prompt_logprobs);
  if (!prompt.has_added_bos) entries.emplace(entries.begin());
  if (!entries.empty())
    entries.front() = {{given.front(), tokenizer.bytes(given.front()), none}, {}};
  entries.insert(entries.end(), reply.logprobs.begin(), reply.logprobs.end());
  // An evaluation harness asks for one token and drops the last entry, so the end token needs one.
  if (reply.reason == FinishReason::end_of_turn) entries.push_back({{0, "", none}, {}});
  reply.logprobs = std::move(entries);
  return reply;
}

class CompletionWriter : public ResponseWriter {
 public:
  CompletionWriter(const RequestSource& source, const InferenceRequest& request)
      : is_chat_(request.is_chat()),
        is_streamed_(request.is_streamed),
        streams_usage_(source.body["stream_options"]["include_usage"].boolean_or(false)),
        streams_calls_(request.is_streamed && request.options.stream_calls),
        has_logprobs_(request.options.logprobs.has_value()),
        choices_per_prompt_(request.choices),
        echoed_(request.echoes_prompt ? request.prompts : std::vector<RawPrompt>()),
        tokenizer_(source.served.model.tokenizer()),
        id_(random_id(is_chat_ ? "chatcmpl-" : "cmpl-")),
        model_(source.served.name) {}

  std::string body(std::span<const Reply> replies, const Statistics& usage) override {
    JsonValue choices = JsonValue::array();
    for (const Reply& reply : replies) {
      choice_ = {.index = static_cast<int>(choices.size())};
      choices.push_back(whole_choice_json(echoed_.empty() ? reply : echo(reply)));
    }
    return serialize(summary_json(std::move(choices), usage));
  }

  std::string begin_choice(int index) override {
    choice_ = {.index = index};
    if (is_chat_) return chunk({{"role", "assistant"}, {"content", ""}, {"refusal", nullptr}});
    return echoed_.empty() || is_held_back() ? "" : chunk(echo({}).message.text);
  }

  std::string delta(const Delta& delta) override {
    if (is_held_back()) return "";
    const bool has_calls = streams_calls_ ? !delta.call_deltas.empty() : !delta.calls.empty();
    if (!has_calls && delta.text.empty() && delta.thought.empty() && delta.logprobs.empty()) {
      const bool is_due = !streams_calls_ && ++choice_.num_call_pieces % call_pieces_per_chunk == 0;
      return is_due ? chunk(JsonValue::object()) : "";
    }
    if (has_logprobs_ || has_calls || delta.text.empty() == delta.thought.empty())
      return chunk(message_json(delta), choice_logprobs(delta.logprobs));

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
    JsonValue json = response_json(JsonValue::array(
        {is_held_back()
             ? whole_choice_json(echo(reply))
             : choice_json(is_chat_ ? JsonValue::object() : "", nullptr, finish_reason(reply))}));
    json["timings"] = timings_json(reply.statistics);
    return server_sent_event(serialize(json));
  }

  std::string end_stream(const Statistics& usage) override {
    return (streams_usage_ ? server_sent_event(serialize(summary_json(JsonValue::array(), usage)))
                           : "") +
           server_sent_event("[DONE]");
  }

  std::string fail_stream(const std::exception& error) override {
    return server_sent_event(error_body(error));
  }

 private:
  /// The choice that is being written.
  struct ChoiceState {
    int index = 0;
    int num_calls = 0;
    int num_call_pieces = 0;
    std::size_t text_offset = 0;
    std::pair<std::string, std::string> text_event = {};
    std::pair<std::string, std::string> thought_event = {};
  };

  /// A prompt's log probabilities come only with the reply, and nothing may be sent before them.
  bool is_held_back() const { return !echoed_.empty() && has_logprobs_; }

  Reply echo(const Reply& reply) const {
    return with_prompt(reply, echoed_[choice_.index / choices_per_prompt_], tokenizer_);
  }

  JsonValue response_json(JsonValue choices) const {
    const char* chat_object = is_streamed_ ? "chat.completion.chunk" : "chat.completion";
    JsonValue json = {{"id", id_},
                      {"created", created_},
                      {"model", model_},
                      {"object", is_chat_ ? chat_object : "text_completion"},
                      {"choices", std::move(choices)}};
    if (streams_usage_) json["usage"] = nullptr;
    return json;
  }

  JsonValue summary_json(JsonValue choices, const Statistics& usage) const {
    JsonValue json = response_json(std::move(choices));
    json["usage"] = usage_json(usage);
    json["timings"] = timings_json(usage);
    return json;
  }

  JsonValue choice_json(JsonValue message, JsonValue logprobs, JsonValue finish) const {
    const char* chat_key = is_streamed_ ? "delta" : "message";
    return {{"index", choice_.index},
            {is_chat_ ? chat_key : "text", std::move(message)},
            {"logprobs", std::move(logprobs)},
            {"finish_reason", std::move(finish)}};
  }

  JsonValue whole_choice_json(const Reply& reply) {
    const Message& message = reply.message;
    return choice_json(message_json({message.text, message.thought, message.calls}),
                       choice_logprobs(reply.logprobs), finish_reason(reply));
  }

  std::string chunk(JsonValue message, JsonValue logprobs = nullptr) const {
    return server_sent_event(serialize(response_json(
        JsonValue::array({choice_json(std::move(message), std::move(logprobs), nullptr)}))));
  }

  /// Takes one delta of a stream, or else the whole answer.
  JsonValue message_json(const Delta& delta) {
    if (!is_chat_) return delta.text;
    JsonValue json = JsonValue::object();
    if (!is_streamed_) json = {{"role", "assistant"}, {"refusal", nullptr}};
    const bool has_content = !delta.text.empty() || (!is_streamed_ && delta.calls.empty());
    json["content"] = has_content ? JsonValue(delta.text) : nullptr;
    if (!delta.thought.empty()) json["reasoning_content"] = delta.thought;
    if (streams_calls_) {
      for (const CallDelta& piece : delta.call_deltas)
        json["tool_calls"].push_back(call_json(piece));
    } else {
      for (const ToolCall& call : delta.calls)
        json["tool_calls"].push_back(call_json({choice_.num_calls++, call.name, call.arguments}));
    }
    return json;
  }

  /// Takes a whole call, or a piece of one. Only the first piece has the name and the id.
  JsonValue call_json(const CallDelta& piece) const {
    JsonValue json = JsonValue::object();
    if (is_streamed_) json["index"] = piece.index;
    if (!piece.name.empty()) {
      json["id"] = random_id("call_");
      json["type"] = "function";
      json["function"]["name"] = piece.name;
    }
    json["function"]["arguments"] = piece.arguments;
    return json;
  }

  JsonValue choice_logprobs(std::span<const Logprobs> entries) {
    if (!has_logprobs_) return nullptr;
    if (!is_chat_) return completion_logprobs(entries, choice_.text_offset);
    return {{"content", logprobs_json(entries)}, {"refusal", nullptr}};
  }

  bool is_chat_;
  bool is_streamed_;
  bool streams_usage_;
  bool streams_calls_;
  bool has_logprobs_;
  int choices_per_prompt_;
  std::vector<RawPrompt> echoed_;  ///< empty without `echo`
  Tokenizer tokenizer_;
  std::string id_;
  std::string model_;
  std::time_t created_ = std::time(nullptr);
  ChoiceState choice_;
};

}  // namespace

std::unique_ptr<ResponseWriter> make_writer(const RequestSource& source,
                                            const InferenceRequest& request) {
  return std::make_unique<CompletionWriter>(source, request);
}

JsonValue logprobs_json(std::span<const Logprobs> entries) {
  const auto token_json = [](const Logprob& token) -> JsonValue {
    return {{"token", token.bytes},
            {"logprob", token.logprob},
            {"bytes", std::vector<std::uint8_t>(token.bytes.begin(), token.bytes.end())}};
  };
  JsonValue list = JsonValue::array();
  for (const Logprobs& entry : entries) {
    list.push_back(token_json(entry.chosen));
    JsonValue& top = list.back()["top_logprobs"] = JsonValue::array();
    for (const Logprob& token : entry.best) top.push_back(token_json(token));
  }
  return list;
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
