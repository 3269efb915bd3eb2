// The requests of OpenAI's Responses API.
#include <fmt/format.h>

#include <climits>

#include "examples/carat/server/common_fields.h"

namespace carat::serve::responses {
namespace {

constexpr std::string_view no_state = "the server stores nothing, so send all of it in the request";

/// The API has two forms of this part: one with an `audio_url`, and that of Chat Completions.
Audio read_clip(const JsonField& part, MediaReader& media) {
  refuse_fields(part, {"file_id"}, no_state);
  if (const JsonField format = part["format"];
      format.is_object() && format["type"].text() == "audio/pcm")
    format["type"].refuse("a file with a header, such as WAV, and not raw PCM");
  const JsonField nested = part["input_audio"];
  return media.read_audio(part, nested ? nested["data"] : part["audio_url"]);
}

void read_content(const JsonField& content, MediaReader& media, Message& message) {
  if (!has_parts(content, message.role))
    return append_paragraph(message, plain_content(content, message.role));
  for (const JsonField& part : content.items()) {
    const std::string type = part["type"].string_or("");
    if (type == "input_text" || type == "output_text" || type == "text" || type == "refusal") {
      append_paragraph(message, (part["text"] | part["refusal"]).string_or(""));
      continue;
    }
    check_may_attach(message, part["type"]);
    if (type == "input_image") {
      refuse_fields(part, {"file_id"}, no_state);
      const int budget = read_image_budget(part, media.default_budget());
      message.images.push_back(
          {media.read_image_url(part, part["image_url"], budget), message.text.size()});
    } else if (type == "input_audio") {
      message.audio.push_back({read_clip(part, media), message.text.size()});
    } else {
      part["type"].refuse(
          fmt::format("'input_text', 'input_image' or 'input_audio', found '{}'", type));
    }
  }
}

/// The thought is in `content`, where the server put it, unless the client keeps only summaries.
std::string read_thought(const JsonField& item) {
  std::vector<JsonField> parts = item["content"].items();
  if (parts.empty()) parts = item["summary"].items();
  std::string thought;
  for (const JsonField& part : parts) thought += part["text"].string_or("");
  return thought;
}

bool is_instruction(Role role) { return role == Role::system || role == Role::developer; }

/// Returns the message that an item of this role belongs to. The items of one answer (its thought,
/// text and calls) make one message, and so do all instructions before the conversation, because
/// Gemma 4 has one system turn.
Message& message_for(Role role, std::vector<Message>& messages) {
  const bool joins_last = !messages.empty() &&
                          (role == Role::assistant ? messages.back().role == Role::assistant
                                                   : is_instruction(role) && messages.size() == 1 &&
                                                         is_instruction(messages[0].role));
  if (!joins_last) messages.push_back({.role = role});
  return messages.back();
}

void read_item(const JsonField& item, MediaReader& media, std::vector<Message>& messages) {
  // A message may leave out its type, and so may a reference, which has nothing but an id.
  const std::string type =
      item["type"].string_or(item["id"] && !item["role"] ? "item_reference" : "message");
  if (type == "message") {
    read_content(item["content"], media, message_for(read_role(item["role"]), messages));
  } else if (type == "reasoning") {
    if (const std::string thought = read_thought(item); !thought.empty())
      message_for(Role::assistant, messages).thought += thought;
  } else if (type == "function_call") {
    message_for(Role::assistant, messages)
        .calls.push_back({qualified_name(item["namespace"].text(), item["name"].text()),
                          item["arguments"].text(), item["call_id"].text()});
  } else if (type == "function_call_output") {
    Message& result = message_for(Role::tool, messages);
    result.call_id = item["call_id"].text();
    read_content(item["output"], media, result);
  } else if (type == "item_reference") {
    item.fail(fmt::format("an item_reference is not supported: {}", no_state));
  } else {
    item["type"].refuse(fmt::format(
        "'message', 'reasoning', 'function_call' or 'function_call_output', found '{}'", type));
  }
}

Tool read_function_tool(const JsonField& field, const std::string& space) {
  if (const std::string type = field["type"].string_or("function"); type != "function") {
    field["type"].refuse(fmt::format(
        "'function', found '{}': the server has no hosted, built-in or custom tools", type));
  }
  Tool tool = read_function(field, "parameters");
  tool.name = qualified_name(space, tool.name);
  return tool;
}

std::vector<Tool> read_tools(const JsonField& list) {
  std::vector<Tool> tools;
  for (const JsonField& tool : list.items()) {
    if (tool["type"].string_or("") != "namespace") {
      tools.push_back(read_function_tool(tool, ""));
      continue;
    }
    for (const JsonField& member : tool["tools"].items())
      tools.push_back(read_function_tool(member, tool["name"].string()));
  }
  return tools;
}

std::optional<int> read_logprobs(const JsonField& body) {
  const int count = body["top_logprobs"] ? body["top_logprobs"].integer(0, max_logprobs) : 0;
  for (const JsonField& extra : body["include"].items()) {
    if (extra.string() == "message.output_text.logprobs") return count;
  }
  return count > 0 ? std::optional(count) : std::nullopt;
}

}  // namespace

std::string qualified_name(const std::string& space, const std::string& name) {
  return space.empty() ? name : space + "." + name;
}

InferenceRequest read_request(const RequestSource& source) {
  const JsonField& body = source.body;
  refuse_fields(body, {"previous_response_id", "conversation", "prompt"}, no_state);
  refuse_fields(body, {"background"});
  InferenceRequest request = begin_request(source);

  if (std::string instructions = body["instructions"].string_or(""); !instructions.empty())
    request.messages.push_back({.role = Role::system, .text = std::move(instructions)});
  if (const JsonField input = body["input"]; input.is_string()) {
    request.messages.push_back({.role = Role::user, .text = input.string()});
  } else {
    for (const JsonField& item : input.items()) read_item(item, *request.media, request.messages);
  }
  check_messages(source, request, body["input"]);

  ChatOptions& options = request.options;
  if (const JsonField limit = body["max_output_tokens"])
    options.max_tokens = limit.integer(0, INT_MAX);
  if (const JsonField effort = body["reasoning"]["effort"])
    options.thinking = is_thinking_effort(effort);
  read_token_limit(body["thinking_budget_tokens"], options.thinking_budget);
  options.continue_final_message = body["continue_final_message"].boolean_or(false);
  options.logprobs = read_logprobs(body);
  read_format(body["text"]["format"], options);
  options.tools = read_tools(body["tools"]);
  read_openai_tool_choice(body, options);
  return request;
}

}  // namespace carat::serve::responses
