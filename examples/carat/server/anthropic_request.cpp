// The requests of Anthropic's Messages API.
#include <fmt/format.h>

#include <climits>

#include "examples/carat/server/common_fields.h"

namespace carat::serve::anthropic {
namespace {

/// Claude Code begins its system prompt with such a block, which is meant for Anthropic's servers.
/// It differs from one conversation to the next, so nothing after it would be found in the cache.
constexpr std::string_view billing_header = "x-anthropic-billing-header:";

void read_blocks(const JsonField& content, MediaReader& media, Message& message);

void read_image(const JsonField& block, MediaReader& media, Message& message) {
  const JsonField source = block["source"];
  const int budget = read_image_budget(block, media.default_budget());
  const bool is_url = source["type"].one_of<bool>({{"base64", false}, {"url", true}});
  message.images.push_back({is_url ? media.read_image_url(block, source["url"], budget)
                                   : media.read_image_base64(block, source["data"], budget),
                            message.text.size()});
}

void read_document(const JsonField& block, MediaReader& media, Message& message) {
  const JsonField source = block["source"];
  const std::string type = source["type"].string_or("");
  if (type != "text" && type != "content")
    source["type"].refuse("'text' or 'content': the server reads no PDF file");
  append_paragraph(message, block["title"].string_or(""));
  append_paragraph(message, block["context"].string_or(""));
  read_blocks(source[type == "text" ? "data" : "content"], media, message);
}

void read_block(const JsonField& block, MediaReader& media, Message& message) {
  const std::string type = block["type"].string_or("");
  const bool is_answer = message.role == Role::assistant;
  if (type == "text") {
    const std::string text = block["text"].string_or("");
    if (message.role != Role::system || !text.starts_with(billing_header))
      append_paragraph(message, text);
  } else if (is_answer && (type == "thinking" || type == "redacted_thinking")) {
    message.thought += block["thinking"].string_or("");
  } else if (is_answer && type == "tool_use") {
    message.calls.push_back({block["name"].text(), block["input"].text(), block["id"].text()});
  } else if (type == "image") {
    check_may_attach(message, block["type"]);
    read_image(block, media, message);
  } else if (type == "document") {
    read_document(block, media, message);
  } else if (type == "search_result") {
    append_paragraph(message, block["title"].string_or(""));
    append_paragraph(message, block["source"].string_or(""));
    read_blocks(block["content"], media, message);
  } else if (type == "tool_reference") {
    append_paragraph(message, block["tool_name"].string());
  } else {
    block["type"].fail(fmt::format("a block of the type '{}' is not supported here", type));
  }
}

void read_blocks(const JsonField& content, MediaReader& media, Message& message) {
  if (!has_parts(content, message.role))
    return append_paragraph(message, plain_content(content, message.role));
  for (const JsonField& block : content.items()) read_block(block, media, message);
}

Message read_tool_result(const JsonField& block, MediaReader& media) {
  Message result = {.role = Role::tool, .call_id = block["tool_use_id"].text()};
  if (block["is_error"].boolean_or(false)) result.text = "Error:";
  read_blocks(block["content"], media, result);
  return result;
}

/// Each tool result in a user's turn becomes a message of its own, before the rest of the turn.
/// Consecutive turns of one role are combined, as Anthropic's API does.
void read_turn(const JsonField& turn, MediaReader& media, std::vector<Message>& messages) {
  const Role role = turn["role"].one_of<Role>(
      {{"assistant", Role::assistant}, {"system", Role::system}, {"user", Role::user}});
  const auto own_message = [&]() -> Message& {
    if (messages.empty() || messages.back().role != role) messages.push_back({.role = role});
    return messages.back();
  };
  const JsonField content = turn["content"];
  if (!content.is_array() || content.items().empty())
    return read_blocks(content, media, own_message());

  std::vector<JsonField> others;
  for (const JsonField& block : content.items()) {
    if (role == Role::user && block["type"].string_or("") == "tool_result") {
      messages.push_back(read_tool_result(block, media));
    } else {
      others.push_back(block);
    }
  }
  for (const JsonField& block : others) read_block(block, media, own_message());
}

Tool read_tool(const JsonField& tool) {
  if (const std::string type = tool["type"].string_or("custom"); type != "custom") {
    tool["type"].refuse(fmt::format(
        "'custom' or none, found '{}': the server has no hosted or built-in tools", type));
  }
  return read_function(tool, "input_schema");
}

ToolUse read_tool_choice(const JsonField& choice) {
  using Mode = ToolUse::Mode;
  if (!choice) return {};
  const Mode mode = choice["type"].one_of<Mode>({{"any", Mode::required},
                                                 {"auto", Mode::automatic},
                                                 {"none", Mode::none},
                                                 {"tool", Mode::required}});
  if (choice["type"].string() == "tool") return {mode, choice["name"].string(), false};
  return {.mode = mode, .parallel = !choice["disable_parallel_tool_use"].boolean_or(false)};
}

void read_thinking(const JsonField& thinking, ChatOptions& options) {
  if (!thinking) return;
  options.thinking = thinking["type"].one_of<bool>(
      {{"adaptive", true}, {"between_tools", true}, {"disabled", false}, {"enabled", true}});
  read_token_limit(thinking["budget_tokens"], options.thinking_budget);
}

}  // namespace

InferenceRequest read_prompt(const RequestSource& source) {
  const JsonField& body = source.body;
  refuse_fields(body, {"container", "mcp_servers"});
  InferenceRequest request = begin_request(source);
  std::vector<Message>& messages = request.messages;

  Message system = {.role = Role::system};
  read_blocks(body["system"], *request.media, system);
  for (const JsonField& turn : body["messages"].items()) read_turn(turn, *request.media, messages);
  check_messages(source, request, body["messages"]);
  if (!system.text.empty()) messages.insert(messages.begin(), std::move(system));

  ChatOptions& options = request.options;
  options.continue_final_message =
      messages.back().role == Role::assistant && messages.back().calls.empty();
  options.stop = read_stops(body["stop_sequences"]);
  read_thinking(body["thinking"], options);
  read_format(body["output_config"]["format"] | body["output_format"], options);
  for (const JsonField& tool : body["tools"].items()) options.tools.push_back(read_tool(tool));
  options.tool_use = read_tool_choice(body["tool_choice"]);
  return request;
}

InferenceRequest read_request(const RequestSource& source) {
  InferenceRequest request = read_prompt(source);
  request.options.max_tokens = source.body["max_tokens"].integer(0, INT_MAX);
  return request;
}

}  // namespace carat::serve::anthropic
