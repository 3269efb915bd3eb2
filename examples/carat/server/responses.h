// OpenAI's response bodies. They are written directly, as one is sent for every token.
#pragma once

#include <exception>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "carat/chat.h"
#include "examples/carat/server/exchange.h"

namespace carat::serve {

/// A JSON string. Bytes that are not UTF-8 become U+FFFD.
std::string json_string(std::string_view text);

std::string error_json(const std::exception& error);

/// Runs the handler, or makes the response that of what it throws and returns false.
bool attempt(Exchange& exchange, const std::function<void(Exchange&)>& handler);

struct Usage {
  int prompt = 0;
  int cached = 0;
  int completion = 0;
  int drafted = 0;
  int accepted = 0;
};

/// The bodies that answer one request, whole or as server-sent events.
class ResponseWriter {
 public:
  enum class Route { chat, completion };

  ResponseWriter(Route route, std::string_view model, bool with_logprobs);

  std::string whole(std::span<const Reply> replies, const Usage& usage);

  // Each choice is begun, added to and ended before the next.
  std::string begin_event(int choice);
  std::string delta_event(const Delta& delta);
  std::string end_event(const Reply& reply) const;
  std::string usage_event(const Usage& usage) const;

 private:
  std::string_view event_kind() const;
  std::string event(std::string_view body, std::string_view logprobs,
                    std::string_view finish) const;
  std::string message(std::string_view text, std::string_view thought,
                      std::span<const ToolCall> calls, bool is_delta);
  std::string logprobs(std::span<const Logprobs> entries);

  bool is_chat_;
  bool with_logprobs_;
  std::string identity_;  ///< the members that every body starts with

  // Of the present choice.
  int choice_ = 0;
  int calls_ = 0;
  std::size_t text_offset_ = 0;
};

}  // namespace carat::serve
