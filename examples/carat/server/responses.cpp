#include "examples/carat/server/responses.h"

#include <fmt/format.h>
#include <utf8.h>

#include <algorithm>
#include <ctime>
#include <random>
#include <utility>

#include "carat/scheduler.h"
#include "examples/carat/cli/strings.h"
#include "examples/carat/cli/terminal.h"

namespace carat::serve {
namespace {

std::string random_id(std::string_view prefix) {
  std::random_device device;
  return fmt::format("{}{:08x}{:08x}{:08x}", prefix, device(), device(), device());
}

/// What `write` makes of each item, with commas between.
template <typename Items, typename Write>
std::string joined(const Items& items, const Write& write) {
  std::string text;
  for (const auto& item : items) text.append(text.empty() ? "" : ",").append(write(item));
  return text;
}

int status_of(const std::exception& error) {
  if (const auto* http = dynamic_cast<const HttpError*>(&error)) return http->status;
  if (dynamic_cast<const QueueFull*>(&error) != nullptr) return 429;
  return dynamic_cast<const Error*>(&error) != nullptr ? 400 : 500;
}

std::string_view code_of(const std::exception& error) {
  if (dynamic_cast<const ContextFull*>(&error) != nullptr) return R"("context_length_exceeded")";
  if (status_of(error) == 429) return R"("rate_limit_exceeded")";
  return status_of(error) == 401 ? R"("invalid_api_key")" : "null";
}

std::string_view finish_reason(const Reply& reply) {
  if (reply.finish != Finish::end) return R"("length")";
  return reply.message.calls.empty() ? R"("stop")" : R"("tool_calls")";
}

std::string usage_json(const Usage& usage) {
  return fmt::format(R"("usage":{{"prompt_tokens":{},"completion_tokens":{},"total_tokens":{},)"
                     R"("prompt_tokens_details":{{"cached_tokens":{}}},)"
                     R"("completion_tokens_details":{{"accepted_prediction_tokens":{},)"
                     R"("rejected_prediction_tokens":{}}}}})",
                     usage.prompt, usage.completion, usage.prompt + usage.completion, usage.cached,
                     usage.accepted, usage.drafted - usage.accepted);
}

std::string logprob_members(const Logprob& entry) {
  const auto number = [](unsigned char byte) { return std::to_string(byte); };
  return fmt::format(R"("token":{},"logprob":{},"bytes":[{}])", json_string(entry.bytes),
                     entry.logprob, joined(entry.bytes, number));
}

std::string chat_logprobs(const Logprobs& entry) {
  const auto one = [](const Logprob& best) { return "{" + logprob_members(best) + "}"; };
  return fmt::format(R"({{{},"top_logprobs":[{}]}})", logprob_members(entry.chosen),
                     joined(entry.best, one));
}

/// Here tokens are keys, so those that are not whole characters are spelt out to keep them apart.
std::string token_name(const Logprob& entry) {
  std::string name = json_string(entry.bytes);
  if (name.find("\uFFFD") == std::string::npos) return name;
  name = "bytes:";
  for (const unsigned char byte : entry.bytes) name += fmt::format("\\x{:02x}", byte);
  return json_string(name);
}

std::string completion_logprobs(std::span<const Logprobs> entries, std::size_t& offset) {
  const auto name = [](const Logprobs& entry) { return token_name(entry.chosen); };
  const auto value = [](const Logprobs& entry) { return fmt::to_string(entry.chosen.logprob); };
  const auto pair = [](const Logprob& best) {
    return fmt::format("{}:{}", token_name(best), best.logprob);
  };
  const auto best = [&](const Logprobs& entry) { return "{" + joined(entry.best, pair) + "}"; };
  const auto start = [&](const Logprobs& entry) {
    const auto begins_character = [](char byte) { return (byte & 0xC0) != 0x80; };
    const auto size = std::ranges::count_if(entry.chosen.bytes, begins_character);
    return std::to_string(std::exchange(offset, offset + size));
  };
  return fmt::format(
      R"({{"tokens":[{}],"token_logprobs":[{}],"top_logprobs":[{}],"text_offset":[{}]}})",
      joined(entries, name), joined(entries, value), joined(entries, best), joined(entries, start));
}

}  // namespace

std::string json_string(std::string_view text) {
  std::string json = "\"";
  while (!text.empty()) {
    const std::size_t size = cli::first_character(text).size();
    if (!utf8::is_valid(text.substr(0, size))) {
      json += "\uFFFD";
    } else if (cli::is_one_of(text.front(), "\"\\\n")) {
      json += {'\\', text.front() == '\n' ? 'n' : text.front()};
    } else if (const char32_t code = utf8::peek_next(text.begin(), text.end());
               code < ' ' || code == 0x85 || code == 0x2028 || code == 0x2029) {
      // Some clients cut a stream of events at any of Unicode's line breaks.
      json += fmt::format("\\u{:04x}", static_cast<int>(code));
    } else {
      json += text.substr(0, size);
    }
    text.remove_prefix(size);
  }
  return json + '"';
}

std::string error_json(const std::exception& error) {
  const auto* http = dynamic_cast<const HttpError*>(&error);
  const int status = status_of(error);
  return fmt::format(
      R"({{"error":{{"message":{},"type":"{}","param":{},"code":{}}}}})", json_string(error.what()),
      status >= 500   ? "server_error"
      : status == 429 ? "rate_limit_error"
                      : "invalid_request_error",
      http != nullptr && !http->parameter.empty() ? json_string(http->parameter) : "null",
      code_of(error));
}

bool attempt(Exchange& exchange, const std::function<void(Exchange&)>& handler) {
  try {
    handler(exchange);
    return true;
  } catch (const std::exception& error) {
    exchange.status = status_of(error);
    exchange.content = error_json(error);
    if (exchange.status == 429) exchange.response_headers["Retry-After"] = "1";
    return false;
  }
}

ResponseWriter::ResponseWriter(Route route, std::string_view model, bool with_logprobs)
    : is_chat_(route == Route::chat),
      with_logprobs_(with_logprobs),
      identity_(fmt::format(R"("id":"{}","created":{},"model":{})",
                            random_id(is_chat_ ? "chatcmpl-" : "cmpl-"), std::time(nullptr),
                            json_string(model))) {}

std::string ResponseWriter::whole(std::span<const Reply> replies, const Usage& usage) {
  const auto choice = [&](const Reply& reply) {
    text_offset_ = 0;
    return fmt::format(
        R"({{"index":{},{},"logprobs":{},"finish_reason":{}}})", choice_++,
        message(reply.message.text, reply.message.thought, reply.message.calls, false),
        logprobs(reply.logprobs), finish_reason(reply));
  };
  return fmt::format(R"({{{},"object":"{}","choices":[{}],{}}})", identity_,
                     is_chat_ ? "chat.completion" : "text_completion", joined(replies, choice),
                     usage_json(usage));
}

std::string ResponseWriter::begin_event(int choice) {
  choice_ = choice;
  calls_ = 0;
  text_offset_ = 0;
  return is_chat_ ? event(R"("delta":{"role":"assistant","content":""})", "null", "null") : "";
}

std::string ResponseWriter::delta_event(const Delta& delta) {
  return event(message(delta.text, delta.thought, delta.calls, true), logprobs(delta.logprobs),
               "null");
}

std::string ResponseWriter::end_event(const Reply& reply) const {
  return event(is_chat_ ? R"("delta":{})" : R"("text":"")", "null", finish_reason(reply));
}

std::string ResponseWriter::usage_event(const Usage& usage) const {
  return fmt::format(R"(data: {{{},"object":"{}","choices":[],{}}})"
                     "\n\n",
                     identity_, event_kind(), usage_json(usage));
}

std::string_view ResponseWriter::event_kind() const {
  return is_chat_ ? "chat.completion.chunk" : "text_completion";
}

std::string ResponseWriter::event(std::string_view body, std::string_view logprobs,
                                  std::string_view finish) const {
  return fmt::format(
      R"(data: {{{},"object":"{}","choices":[{{"index":{},{},"logprobs":{},"finish_reason":{}}}]}})"
      "\n\n",
      identity_, event_kind(), choice_, body, logprobs, finish);
}

std::string ResponseWriter::message(std::string_view text, std::string_view thought,
                                    std::span<const ToolCall> calls, bool is_delta) {
  if (!is_chat_) return R"("text":)" + json_string(text);
  const bool has_content = !text.empty() || (!is_delta && calls.empty());
  std::string json =
      is_delta ? R"("delta":{"content":)" : R"("message":{"role":"assistant","content":)";
  json += has_content ? json_string(text) : "null";
  if (!thought.empty()) json += R"(,"reasoning_content":)" + json_string(thought);
  const auto one = [&](const ToolCall& call) {
    return fmt::format(
        R"({{{}"id":"{}","type":"function","function":{{"name":{},"arguments":{}}}}})",
        is_delta ? fmt::format(R"("index":{},)", calls_++) : "", random_id("call_"),
        json_string(call.name), json_string(call.arguments));
  };
  if (!calls.empty()) json += fmt::format(R"(,"tool_calls":[{}])", joined(calls, one));
  return json + '}';
}

std::string ResponseWriter::logprobs(std::span<const Logprobs> entries) {
  if (!with_logprobs_) return "null";
  if (!is_chat_) return completion_logprobs(entries, text_offset_);
  return fmt::format(R"({{"content":[{}]}})", joined(entries, chat_logprobs));
}

}  // namespace carat::serve
