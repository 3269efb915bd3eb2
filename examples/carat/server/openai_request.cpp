// OpenAI's request bodies.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <climits>
#include <map>

#include "examples/carat/cli/models.h"
#include "examples/carat/cli/strings.h"
#include "examples/carat/server/json.h"
#include "examples/carat/server/openai.h"

namespace carat::serve::openai {
namespace {

constexpr int max_logprobs = 20;
constexpr int default_completion_tokens = 16;  // as in OpenAI's API

template <typename T>
T read_enum(const JsonField& field, const std::map<std::string, T>& choices) {
  if (const auto chosen = choices.find(field.string_or("")); chosen != choices.end())
    return chosen->second;
  std::string names;
  for (const auto& choice : choices)
    names += fmt::format("{}'{}'", names.empty() ? "" : ", ", choice.first);
  field.refuse(choices.size() == 1 ? names : "one of " + names);
}

void expect_function(const JsonField& type) {
  if (type.string_or("function") != "function") type.refuse("'function'");
}

/// Unknown fields are ignored, as clients send many. Ignoring these would answer another question.
void refuse_unsupported(const JsonField& body) {
  for (const char* key :
       {"functions", "function_call", "audio", "suffix", "grammar", "json_schema"}) {
    const std::string value = body[key].json();
    if (!value.empty() && value != R"("")" && value != "[]")
      body[key].refuse("none: it is not supported");
  }
  if (body["echo"].boolean_or(false)) body["echo"].refuse("false: it is not supported");
  if (body["best_of"] && body["best_of"].json() != body["n"].json()) body["best_of"].integer(1, 1);
}

Sampling read_sampling(const JsonField& body, const Tokenizer& tokenizer, Sampling sampling) {
  const auto take = [&](auto& setting, const JsonField& field) {
    if (field) setting = field.number();
  };
  take(sampling.temperature, body["temperature"]);
  take(sampling.top_p, body["top_p"]);
  take(sampling.min_p, body["min_p"]);
  take(sampling.presence_penalty, body["presence_penalty"]);
  take(sampling.frequency_penalty, body["frequency_penalty"]);
  take(sampling.repeat_penalty, body["repeat_penalty"] | body["repetition_penalty"]);
  if (const JsonField top_k = body["top_k"])
    sampling.top_k = std::max(top_k.integer(-1, INT_MAX), 0);
  if (const JsonField seed = body["seed"]) sampling.seed = seed.uint64();
  if (sampling.seed == UINT64_MAX) sampling.seed.reset();  // -1 is llama.cpp's "any"

  for (const auto& [key, bias] : body["logit_bias"].members()) {
    const std::optional<Token> token = cli::to_number<Token>(key);
    if (!token) bias.refuse("token ids as keys");
    sampling.logit_bias.push_back({*token, bias.number()});
  }
  if (body["ignore_eos"].boolean_or(false)) cli::ban_end_tokens(tokenizer, sampling);
  return sampling;
}

std::optional<int> read_max_tokens(const JsonField& body, std::optional<int> fallback) {
  const JsonField field = body["max_completion_tokens"] | body["max_tokens"];
  if (!field) return fallback;
  const int count = field.integer(-1, INT_MAX);
  return count < 0 ? std::nullopt : std::optional(count);
}

std::vector<std::string> read_stops(const JsonField& field) {
  std::vector<std::string> stops;
  for (const JsonField& stop : field.is_string() ? std::vector{field} : field.items())
    stops.push_back(stop.string());
  std::erase(stops, "");
  return stops;
}

/// Reads the fields that chat and raw completions have in common.
InferenceRequest read_common(const JsonField& body, const ServedModel& served,
                             std::optional<int> default_max_tokens) {
  refuse_unsupported(body);
  InferenceRequest request = {.options = served.defaults};
  ChatOptions& options = request.options;
  options.sampling = read_sampling(body, served.model.tokenizer(), options.sampling);
  options.max_tokens = read_max_tokens(body, default_max_tokens);
  options.stop = read_stops(body["stop"]);
  if (const JsonField n = body["n"]) request.choices = n.integer(1, served.max_choices);
  request.is_streamed = body["stream"].boolean_or(false);
  request.streams_usage = body["stream_options"]["include_usage"].boolean_or(false);
  return request;
}

int read_image_budget(const JsonField& field, int fallback) {
  if (!field) return fallback;
  const auto budget = std::ranges::find(Image::budgets, field.number());
  if (budget == Image::budgets.end())
    field.refuse(fmt::format("one of {}", fmt::join(Image::budgets, ", ")));
  return *budget;
}

Image read_image(const JsonField& image_url, ImageReader& images) {
  int budget = images.default_budget();
  // Some clients send the URL in place of the object that should hold it.
  if (image_url.is_string()) return images.read(image_url, image_url, budget);
  if (const JsonField detail = image_url["detail"]) {
    budget = read_enum<int>(detail, {{"auto", budget},
                                     {"low", Image::budgets.front()},
                                     {"high", Image::budgets.back()},
                                     {"original", Image::budgets.back()}});
  }
  return images.read(image_url, image_url["url"],
                     read_image_budget(image_url["image_tokens"], budget));
}

/// Joins text parts as Google's chat template does.
void read_parts(const JsonField& content, ImageReader& images, Message& message) {
  const Role role = message.role;
  for (const JsonField& part : content.items()) {
    const std::string type = part["type"].string_or("");
    if (type == "text") {
      const std::string own = part["text"].string();
      message.text += role == Role::tool ? own : cli::trim(own);
      if (role == Role::system || role == Role::developer) message.text += ' ';
    } else if (role != Role::user && role != Role::tool) {
      part["type"].refuse("'text': only a user or a tool sends anything else");
    } else if (type == "image_url") {
      message.images.push_back({read_image(part["image_url"], images), message.text.size()});
    } else {
      part["type"].refuse("'text' or 'image_url': the server takes no other kind");
    }
  }
}

Message read_message(const JsonField& field, ImageReader& images) {
  Message message;
  message.role = read_enum<Role>(field["role"], {{"assistant", Role::assistant},
                                                 {"developer", Role::developer},
                                                 {"system", Role::system},
                                                 {"tool", Role::tool},
                                                 {"user", Role::user}});
  const JsonField content = field["content"];
  if (content.is_array()) {
    read_parts(content, images, message);
  } else if (content || message.role != Role::assistant) {
    message.text = content.string();
  }
  message.call_id = field["tool_call_id"].string_or("");
  if (message.role != Role::assistant) return message;

  message.thought = (field["reasoning_content"] | field["reasoning"]).string_or("");
  for (const JsonField& call : field["tool_calls"].items()) {
    expect_function(call["type"]);
    const JsonField arguments = call["function"]["arguments"];
    message.calls.push_back({call["function"]["name"].string(),
                             arguments.is_string() ? arguments.string() : arguments.json(),
                             call["id"].string_or("")});
  }
  return message;
}

Tool read_tool(const JsonField& field) {
  expect_function(field["type"]);
  const JsonField function = field["function"];
  return {function["name"].string(), function["description"].string_or(""),
          function["parameters"].json(), function["strict"].boolean_or(true)};
}

ToolUse read_tool_use(const JsonField& body) {
  using Mode = ToolUse::Mode;
  const JsonField choice = body["tool_choice"];
  const bool parallel = body["parallel_tool_calls"].boolean_or(true);
  if (!choice) return {.parallel = parallel};
  if (choice.is_string()) {
    return {.mode = read_enum<Mode>(
                choice,
                {{"auto", Mode::automatic}, {"none", Mode::none}, {"required", Mode::required}}),
            .parallel = parallel};
  }
  expect_function(choice["type"]);
  return {Mode::required, choice["function"]["name"].string(), false};
}

std::optional<std::string> read_schema(const JsonField& format) {
  if (!format) return {};
  const std::string any_object = R"({"type":"object"})";
  const JsonField schema = format["json_schema"]["schema"] | format["schema"];
  if (format["type"].string_or("") == "json_schema" && !schema)
    format["json_schema"]["schema"].refuse("a JSON Schema");
  return read_enum<std::optional<std::string>>(
      format["type"], {{"json_object", schema ? schema.json() : any_object},
                       {"json_schema", schema.json()},
                       {"text", std::nullopt}});
}

/// Gemma 4 has no levels of reasoning effort: it either thinks or does not.
bool read_thinking(const JsonField& body, bool fallback) {
  if (const JsonField effort = body["reasoning_effort"]) {
    return read_enum<bool>(effort, {{"none", false},
                                    {"minimal", false},
                                    {"low", true},
                                    {"medium", true},
                                    {"high", true},
                                    {"xhigh", true},
                                    {"max", true}});
  }
  return body["chat_template_kwargs"]["enable_thinking"].boolean_or(fallback);
}

std::vector<Token> read_prompt(const JsonField& field, const Tokenizer& tokenizer) {
  if (!field.is_string() && !field.is_array()) field.refuse("a string or an array of token ids");
  std::vector<Token> tokens;
  if (field.is_string()) {
    tokens = tokenizer.encode(field.string());
  } else {
    for (const JsonField& id : field.items()) tokens.push_back(id.integer(0, tokenizer.size() - 1));
  }
  if (tokens.empty() || tokens.front() != tokenizer.bos())
    tokens.insert(tokens.begin(), tokenizer.bos());
  return tokens;
}

}  // namespace

InferenceRequest read_chat(std::string_view json, ServedModel& served,
                           const std::stop_token& disconnected) {
  const JsonField body = JsonField::parse(json);
  InferenceRequest request = read_common(body, served, served.defaults.max_tokens);
  const int budget = read_image_budget(body["image_tokens"], served.images.default_budget);
  request.images = std::make_unique<ImageReader>(served.images, budget, disconnected);
  for (const JsonField& message : body["messages"].items())
    request.messages.push_back(read_message(message, *request.images));
  check_text_size(json.size() - request.images->encoded_bytes());
  if (request.messages.empty()) body["messages"].refuse("at least one message");

  ChatOptions& options = request.options;
  options.thinking = read_thinking(body, options.thinking);
  if (body["logprobs"].boolean_or(false))
    options.logprobs = body["top_logprobs"] ? body["top_logprobs"].integer(0, max_logprobs) : 0;
  options.schema = read_schema(body["response_format"]);
  for (const JsonField& tool : body["tools"].items()) options.tools.push_back(read_tool(tool));
  options.tool_use = read_tool_use(body);
  return request;
}

InferenceRequest read_completion(std::string_view json, const ServedModel& served) {
  check_text_size(json.size());
  const JsonField body = JsonField::parse(json);
  InferenceRequest request =
      read_common(body, served, served.defaults.max_tokens.value_or(default_completion_tokens));
  if (read_schema(body["response_format"]))
    body["response_format"].refuse("none: only chat takes it");
  if (const JsonField count = body["logprobs"])
    request.options.logprobs = count.integer(0, max_logprobs);

  const JsonField prompt = body["prompt"];
  std::vector<JsonField> prompts = prompt.is_array() ? prompt.items() : std::vector<JsonField>();
  if (prompts.empty() || prompts.front().is_number()) prompts = {prompt};
  if (std::ssize(prompts) * request.choices > served.max_choices)
    prompt.refuse(fmt::format("at most {} answers in all", served.max_choices));
  for (const JsonField& one : prompts)
    request.prompts.push_back(read_prompt(one, served.model.tokenizer()));
  return request;
}

}  // namespace carat::serve::openai
