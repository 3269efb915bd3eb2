#include "examples/carat/server/requests.h"

#include <fmt/format.h>

#include <climits>
#include <map>

#include "examples/carat/cli/models.h"
#include "examples/carat/cli/strings.h"
#include "examples/carat/server/exchange.h"
#include "examples/carat/server/field.h"
#include "examples/carat/server/limits.h"

namespace carat::serve {
namespace {

constexpr int max_logprobs = 20;
constexpr int default_completion_tokens = 16;  // OpenAI's

template <typename T>
T choose(const Field& field, const std::map<std::string, T>& choices) {
  if (const auto chosen = choices.find(field.text_or("")); chosen != choices.end())
    return chosen->second;
  std::string names;
  for (const auto& choice : choices)
    names += fmt::format("{}'{}'", names.empty() ? "" : ", ", choice.first);
  field.refuse(choices.size() == 1 ? names : "one of " + names);
}

void expect_function(const Field& type) {
  if (type.text_or("function") != "function") type.refuse("'function'");
}

/// Unknown fields are passed over, as clients send many. These would change what is asked for.
void refuse_unsupported(const Field& body) {
  for (const char* key :
       {"functions", "function_call", "audio", "suffix", "grammar", "json_schema"}) {
    const std::string value = body[key].json();
    if (!value.empty() && value != R"("")" && value != "[]")
      body[key].refuse("none: it is not supported");
  }
  if (body["echo"].flag_or(false)) body["echo"].refuse("false: it is not supported");
  if (body["best_of"] && body["best_of"].json() != body["n"].json()) body["best_of"].whole(1, 1);
}

Sampling read_sampling(const Field& body, const Tokenizer& tokenizer, Sampling sampling) {
  const auto take = [&](auto& setting, const Field& field) {
    if (field) setting = field.number();
  };
  take(sampling.temperature, body["temperature"]);
  take(sampling.top_p, body["top_p"]);
  take(sampling.min_p, body["min_p"]);
  take(sampling.presence_penalty, body["presence_penalty"]);
  take(sampling.frequency_penalty, body["frequency_penalty"]);
  take(sampling.repeat_penalty, body["repeat_penalty"] | body["repetition_penalty"]);
  if (const Field top_k = body["top_k"]) sampling.top_k = std::max(top_k.whole(-1, INT_MAX), 0);
  if (const Field seed = body["seed"]) sampling.seed = seed.bits();
  if (sampling.seed == UINT64_MAX) sampling.seed.reset();  // -1 is llama.cpp's "any"

  for (const auto& [key, bias] : body["logit_bias"].members()) {
    const std::optional<Token> token = cli::to_number<Token>(key);
    if (!token) bias.refuse("token ids as keys");
    sampling.logit_bias.push_back({*token, bias.number()});
  }
  if (body["ignore_eos"].flag_or(false)) cli::ban_end_tokens(tokenizer, sampling);
  return sampling;
}

std::optional<int> read_max_tokens(const Field& body, std::optional<int> otherwise) {
  const Field field = body["max_completion_tokens"] | body["max_tokens"];
  if (!field) return otherwise;
  const int count = field.whole(-1, INT_MAX);
  return count < 0 ? std::nullopt : std::optional(count);
}

std::vector<std::string> read_stops(const Field& field) {
  std::vector<std::string> stops;
  for (const Field& stop : field.is_text() ? std::vector{field} : field.list())
    stops.push_back(stop.text());
  std::erase(stops, "");
  return stops;
}

Delivery read_delivery(const Field& body) {
  return {body["n"] ? body["n"].whole(1, limits::choices) : 1, body["stream"].flag_or(false),
          body["stream_options"]["include_usage"].flag_or(false)};
}

void check_text_size(std::size_t bytes) {
  if (bytes <= limits::text_bytes) return;
  throw HttpError(413, fmt::format("the body is over the limit of {} MiB, images apart",
                                   limits::text_bytes >> 20));
}

/// Parts are joined as Google's template joins them.
void read_parts(const Field& content, ImageReader& images, Message& message) {
  const Role role = message.role;
  for (const Field& part : content.list()) {
    const std::string type = part["type"].text_or("");
    if (type == "text") {
      const std::string own = part["text"].text();
      message.text += role == Role::tool ? own : cli::trim(own);
      if (role == Role::system || role == Role::developer) message.text += ' ';
    } else if (role != Role::user && role != Role::tool) {
      part["type"].refuse("'text': only a user or a tool sends anything else");
    } else if (type == "image_url") {
      message.images.push_back({images.read(part["image_url"]), message.text.size()});
    } else {
      part["type"].refuse("'text' or 'image_url': the server takes no other kind");
    }
  }
}

Message read_message(const Field& field, ImageReader& images) {
  Message message;
  message.role = choose<Role>(field["role"], {{"assistant", Role::assistant},
                                              {"developer", Role::developer},
                                              {"system", Role::system},
                                              {"tool", Role::tool},
                                              {"user", Role::user}});
  const Field content = field["content"];
  if (content.is_list()) {
    read_parts(content, images, message);
  } else if (content || message.role != Role::assistant) {
    message.text = content.text();
  }
  message.call_id = field["tool_call_id"].text_or("");
  if (message.role != Role::assistant) return message;

  message.thought = (field["reasoning_content"] | field["reasoning"]).text_or("");
  for (const Field& call : field["tool_calls"].list()) {
    expect_function(call["type"]);
    const Field arguments = call["function"]["arguments"];
    message.calls.push_back({call["function"]["name"].text(),
                             arguments.is_text() ? arguments.text() : arguments.json(),
                             call["id"].text_or("")});
  }
  return message;
}

Tool read_tool(const Field& field) {
  expect_function(field["type"]);
  const Field function = field["function"];
  return {function["name"].text(), function["description"].text_or(""),
          function["parameters"].json(), function["strict"].flag_or(true)};
}

ToolUse read_tool_use(const Field& body) {
  using Mode = ToolUse::Mode;
  const Field choice = body["tool_choice"];
  const bool parallel = body["parallel_tool_calls"].flag_or(true);
  if (!choice) return {.parallel = parallel};
  if (choice.is_text()) {
    return {.mode = choose<Mode>(
                choice,
                {{"auto", Mode::automatic}, {"none", Mode::none}, {"required", Mode::required}}),
            .parallel = parallel};
  }
  expect_function(choice["type"]);
  return {Mode::required, choice["function"]["name"].text(), false};
}

std::optional<std::string> read_schema(const Field& format) {
  if (!format) return {};
  const std::string any_object = R"({"type":"object"})";
  const Field schema = format["json_schema"]["schema"] | format["schema"];
  if (format["type"].text_or("") == "json_schema" && !schema)
    format["json_schema"]["schema"].refuse("a JSON Schema");
  return choose<std::optional<std::string>>(format["type"],
                                            {{"json_object", schema ? schema.json() : any_object},
                                             {"json_schema", schema.json()},
                                             {"text", std::nullopt}});
}

/// Gemma 4 either thinks or does not.
bool read_thinking(const Field& body, bool otherwise) {
  if (const Field effort = body["reasoning_effort"]) {
    return choose<bool>(effort, {{"none", false},
                                 {"minimal", false},
                                 {"low", true},
                                 {"medium", true},
                                 {"high", true},
                                 {"xhigh", true},
                                 {"max", true}});
  }
  return body["chat_template_kwargs"]["enable_thinking"].flag_or(otherwise);
}

std::vector<Token> read_prompt(const Field& field, const Tokenizer& tokenizer) {
  if (!field.is_text() && !field.is_list()) field.refuse("a string or an array of token ids");
  std::vector<Token> tokens;
  if (field.is_text()) {
    tokens = tokenizer.encode(field.text());
  } else {
    for (const Field& id : field.list()) tokens.push_back(id.whole(0, tokenizer.size() - 1));
  }
  if (tokens.empty() || tokens.front() != tokenizer.bos())
    tokens.insert(tokens.begin(), tokenizer.bos());
  return tokens;
}

}  // namespace

ChatRequest parse_chat(std::string_view json, const Tokenizer& tokenizer,
                       const ChatOptions& defaults, ImageReader& images) {
  const Field body = Field::parse(json);
  refuse_unsupported(body);
  images.set_budget(body["image_tokens"]);
  ChatRequest request = {{}, defaults, read_delivery(body)};
  for (const Field& message : body["messages"].list())
    request.messages.push_back(read_message(message, images));
  check_text_size(json.size() - images.bytes());
  if (request.messages.empty()) body["messages"].refuse("at least one message");

  ChatOptions& options = request.options;
  options.thinking = read_thinking(body, defaults.thinking);
  options.sampling = read_sampling(body, tokenizer, defaults.sampling);
  options.max_tokens = read_max_tokens(body, defaults.max_tokens);
  options.stop = read_stops(body["stop"]);
  if (body["logprobs"].flag_or(false))
    options.logprobs = body["top_logprobs"] ? body["top_logprobs"].whole(0, max_logprobs) : 0;
  options.schema = read_schema(body["response_format"]);
  for (const Field& tool : body["tools"].list()) options.tools.push_back(read_tool(tool));
  options.tool_use = read_tool_use(body);
  return request;
}

CompletionRequest parse_completion(std::string_view json, const Tokenizer& tokenizer,
                                   const ChatOptions& defaults) {
  check_text_size(json.size());
  const Field body = Field::parse(json);
  refuse_unsupported(body);
  if (read_schema(body["response_format"]))
    body["response_format"].refuse("none: only chat takes it");
  CompletionRequest request = {
      {},
      {read_sampling(body, tokenizer, defaults.sampling),
       read_max_tokens(body, defaults.max_tokens.value_or(default_completion_tokens)),
       read_stops(body["stop"])},
      read_delivery(body)};
  request.options.draft = defaults.draft;
  if (const Field count = body["logprobs"]) request.options.logprobs = count.whole(0, max_logprobs);

  const Field prompt = body["prompt"];
  std::vector<Field> prompts = prompt.is_list() ? prompt.list() : std::vector<Field>();
  if (prompts.empty() || prompts.front().is_number()) prompts = {prompt};
  if (std::ssize(prompts) * request.delivery.choices > limits::choices)
    prompt.refuse(fmt::format("at most {} answers in all", limits::choices));
  for (const Field& one : prompts) request.prompts.push_back(read_prompt(one, tokenizer));
  return request;
}

/// It takes llama.cpp's names and vLLM's.
std::vector<Token> parse_tokenize(std::string_view json, const Tokenizer& tokenizer) {
  check_text_size(json.size());
  const Field body = Field::parse(json);
  std::vector<Token> tokens = tokenizer.encode((body["prompt"] | body["content"]).text());
  if ((body["add_special"] | body["add_special_tokens"]).flag_or(false))
    tokens.insert(tokens.begin(), tokenizer.bos());
  return tokens;
}

}  // namespace carat::serve
