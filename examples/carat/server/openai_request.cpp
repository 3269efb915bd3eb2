// The requests of OpenAI's Chat Completions and Completions, with the fields that llama.cpp, vLLM
// and Ollama have added to them.
#include <fmt/format.h>

#include "examples/carat/cli/strings.h"
#include "examples/carat/server/common_fields.h"

namespace carat::serve::openai {
namespace {

constexpr int default_completion_tokens = 16;  // as in OpenAI's API

void expect_function(const JsonField& type) {
  if (type.string_or("function") != "function") type.refuse("'function'");
}

/// Reads the fields that chat and raw completions have in common.
InferenceRequest read_common(const RequestSource& source) {
  const JsonField& body = source.body;
  refuse_fields(body, {"functions", "function_call", "audio", "suffix", "grammar", "guided_choice",
                       "guided_grammar", "guided_regex"});
  refuse_fields(body["structured_outputs"], {"choice", "grammar", "regex", "structural_tag"});
  if (const JsonField best_of = body["best_of"];
      best_of && best_of.json() != "1" && best_of.json() != body["n"].json())
    best_of.refuse("1 or the same as n, since answers are not ranked");

  InferenceRequest request = begin_request(source);
  request.options.stop = read_stops(body["stop"]);
  if (const JsonField n = body["n"]) request.choices = n.integer(1, source.served.max_choices);
  return request;
}

JsonField max_tokens_field(const JsonField& body) {
  return body["max_completion_tokens"] | body["max_tokens"] | body["n_predict"];
}

/// Where vLLM and llama.cpp take a schema, beside `response_format`.
JsonField bare_schema_field(const JsonField& body) {
  return body["guided_json"] | body["structured_outputs"]["json"] | body["json_schema"];
}

Image read_image(const JsonField& image_url, MediaReader& media) {
  const int budget = media.default_budget();
  // Some clients send the URL in place of the object that should hold it.
  if (image_url.is_string()) return media.read_image_url(image_url, image_url, budget);
  return media.read_image_url(image_url, image_url["url"], read_image_budget(image_url, budget));
}

/// Joins text parts as Google's chat template does.
void read_parts(const JsonField& content, MediaReader& media, Message& message) {
  const Role role = message.role;
  for (const JsonField& part : content.items()) {
    const std::string type = part["type"].string_or("");
    if (type == "text" || type == "refusal") {
      const std::string own = part[type].string_or("");
      message.text += role == Role::tool ? own : cli::trim(own);
      if (role == Role::system || role == Role::developer) message.text += ' ';
      continue;
    }
    check_may_attach(message, part["type"]);
    if (type == "image_url") {
      message.images.push_back({read_image(part["image_url"], media), message.text.size()});
    } else if (type == "input_audio") {
      const JsonField clip = part["input_audio"];
      message.audio.push_back({media.read_audio(clip, clip["data"]), message.text.size()});
    } else {
      part["type"].refuse("'text', 'image_url' or 'input_audio': the server takes no other kind");
    }
  }
}

/// A client sends its history again with every turn, so what is odd in it must not be an error.
Message read_message(const JsonField& field, MediaReader& media) {
  Message message = {.role = read_role(field["role"])};
  const JsonField content = field["content"];
  if (has_parts(content, message.role)) {
    read_parts(content, media, message);
  } else {
    message.text = plain_content(content, message.role);
  }
  message.call_id = field["tool_call_id"].text();
  if (message.role != Role::assistant) return message;

  message.thought = (field["reasoning_content"] | field["reasoning"]).string_or("");
  for (const JsonField& call : field["tool_calls"].items()) {
    expect_function(call["type"]);
    const JsonField function = call["function"];
    message.calls.push_back(
        {function["name"].text(), function["arguments"].text(), call["id"].text()});
  }
  return message;
}

/// Nearly every server has its own spelling for this. The first that a request has counts.
void read_thinking(const JsonField& body, ChatOptions& options) {
  const auto member = [&](const char* key, const char* name) {
    return body[key].is_object() ? body[key][name] : body[key];
  };
  const JsonField setting =
      body["reasoning_effort"] | body["chat_template_kwargs"]["enable_thinking"] |
      body["enable_thinking"] | body["think"] | member("reasoning", "effort") |
      member("reasoning", "enabled") | member("thinking", "type");
  if (const std::string text = setting.text(); text == "enabled" || text == "adaptive") {
    options.thinking = true;
  } else if (setting.is_string()) {
    options.thinking = text != "disabled" && is_thinking_effort(setting);
  } else {
    options.thinking = setting.boolean_or(options.thinking);
  }

  read_token_limit(body["thinking_budget_tokens"] | body["thinking_token_budget"],
                   options.thinking_budget);
  if (body["thinking"].is_object())
    read_token_limit(body["thinking"]["budget_tokens"], options.thinking_budget);
}

/// A long text is tried in growing parts, so that one which cannot fit is refused early. Cutting a
/// text changes only the tokens near the cut, which the factor of two more than allows for.
std::vector<Token> encode_prompt(std::string_view text, const RequestSource& source) {
  const Model& model = source.served.model;
  const int context = model.info().context;
  for (std::size_t size = std::size_t{16} * context;; size *= 4) {
    std::vector<Token> tokens =
        encode_as_asked(text.substr(0, size), source.body, model.tokenizer());
    if (size >= text.size()) return tokens;
    if (std::ssize(tokens) > 2 * context)
      throw ContextFull(static_cast<int>(tokens.size()), context);
  }
}

RawPrompt read_raw_prompt(const JsonField& field, const RequestSource& source) {
  if (!field.is_string() && !field.is_array()) field.refuse("a string or an array of token ids");
  const Tokenizer tokenizer = source.served.model.tokenizer();
  RawPrompt prompt = {field.is_string() ? encode_prompt(field.string(), source)
                                        : read_token_ids(field, tokenizer)};
  prompt.has_added_bos = add_missing_bos(prompt.tokens, tokenizer);
  return prompt;
}

}  // namespace

InferenceRequest read_chat(const RequestSource& source) {
  const JsonField& body = source.body;
  refuse_fields(body, {"echo"}, "only /v1/completions takes it");
  InferenceRequest request = read_common(source);
  for (const JsonField& message : body["messages"].items())
    request.messages.push_back(read_message(message, *request.media));
  check_messages(source, request, body["messages"]);

  ChatOptions& options = request.options;
  read_token_limit(max_tokens_field(body), options.max_tokens);
  read_thinking(body, options);
  options.continue_final_message = body["continue_final_message"].boolean_or(false);
  if (body["logprobs"].boolean_or(false))
    options.logprobs = body["top_logprobs"] ? body["top_logprobs"].integer(0, max_logprobs) : 0;

  if (std::string schema = bare_schema_field(body).text(); !schema.empty()) {
    options.schema = std::move(schema);
    options.strict_schema = false;
  }
  read_format(body["response_format"], options);

  for (const JsonField& tool : body["tools"].items()) {
    expect_function(tool["type"]);
    options.tools.push_back(read_function(tool["function"], "parameters"));
  }
  read_openai_tool_choice(body, options);
  options.stream_calls = body["tool_stream"].boolean_or(options.stream_calls);
  return request;
}

InferenceRequest read_completion(const RequestSource& source) {
  const JsonField& body = source.body;
  const ServedModel& served = source.served;
  check_text_size(source.body_bytes);
  InferenceRequest request = read_common(source);
  ChatOptions& options = request.options;
  read_format(body["response_format"], options);
  if (options.schema) body["response_format"].fail("only chat takes it");
  if (const JsonField schema = bare_schema_field(body); !schema.text().empty())
    schema.fail("only chat takes it");

  options.max_tokens = options.max_tokens.value_or(default_completion_tokens);
  read_token_limit(max_tokens_field(body), options.max_tokens);
  if (const JsonField count = body["logprobs"]) options.logprobs = count.integer(0, max_logprobs);
  request.echoes_prompt = body["echo"].boolean_or(false);

  const JsonField prompt = body["prompt"];
  std::vector<JsonField> prompts = prompt.is_array() ? prompt.items() : std::vector<JsonField>();
  if (prompts.empty() || prompts.front().is_number()) prompts = {prompt};
  if (std::ssize(prompts) * request.choices > served.max_choices)
    prompt.refuse(fmt::format("at most {} answers in all", served.max_choices));
  for (const JsonField& one : prompts) request.prompts.push_back(read_raw_prompt(one, source));
  return request;
}

}  // namespace carat::serve::openai
