#include "examples/carat/server/common_fields.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <climits>
#include <set>

#include "examples/carat/cli/models.h"
#include "examples/carat/cli/strings.h"

namespace carat::serve {
namespace {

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

int read_image_tokens(const JsonField& field, int fallback) {
  if (!field) return fallback;
  const auto budget = std::ranges::find(Image::budgets, field.number());
  if (budget == Image::budgets.end())
    field.refuse(fmt::format("one of {}", fmt::join(Image::budgets, ", ")));
  return *budget;
}

ToolUse::Mode read_tool_mode(const JsonField& mode) {
  using Mode = ToolUse::Mode;
  return mode.one_of<Mode>(
      {{"auto", Mode::automatic}, {"none", Mode::none}, {"required", Mode::required}});
}

/// Chat Completions nests the name of a function where Responses does not.
std::string read_chosen_name(const JsonField& choice, std::span<const Tool> tools) {
  if (choice["type"].string_or("function") != "function") choice["type"].refuse("'function'");
  const JsonField field = choice["name"] | choice["function"]["name"];
  std::string name = responses::qualified_name(choice["namespace"].string_or(""), field.string());
  if (std::ranges::count(tools, name, &Tool::name) == 0)
    field.fail(fmt::format("the tool '{}' is not declared", name));
  return name;
}

/// The library can hold the model to one tool, which leaves the prompt as it is in the prefix
/// cache. For a choice of several, the others are not declared.
void read_allowed_tools(const JsonField& allowed, ChatOptions& options) {
  std::set<std::string> names;
  for (const JsonField& tool : allowed["tools"].items())
    names.insert(read_chosen_name(tool, options.tools));
  if (names.empty()) allowed["tools"].refuse("at least one tool");
  if (allowed["mode"]) options.tool_use.mode = read_tool_mode(allowed["mode"]);
  if (names.size() == 1) {
    options.tool_use.only = *names.begin();
  } else {
    std::erase_if(options.tools, [&](const Tool& tool) { return !names.contains(tool.name); });
  }
}

}  // namespace

InferenceRequest begin_request(const RequestSource& source) {
  const JsonField& body = source.body;
  ServedModel& served = source.served;
  InferenceRequest request = {.options = served.defaults};
  request.options.sampling =
      read_sampling(body, served.model.tokenizer(), served.defaults.sampling);
  request.is_streamed = body["stream"].boolean_or(false);
  const int budget = read_image_tokens(body["image_tokens"], served.media.default_budget);
  request.media = std::make_unique<MediaReader>(served.media, budget, source.disconnected);
  return request;
}

void check_messages(const RequestSource& source, const InferenceRequest& request,
                    const JsonField& messages) {
  check_text_size(source.body_bytes - request.media->encoded_bytes());
  if (request.messages.empty()) messages.refuse("at least one message");
}

void refuse_fields(const JsonField& object, std::initializer_list<const char*> keys,
                   std::string_view reason) {
  for (const char* key : keys) {
    const std::string value = object[key].text();
    if (!value.empty() && value != "[]" && value != "false") object[key].fail(reason);
  }
}

void read_token_limit(const JsonField& field, std::optional<int>& limit) {
  if (!field) return;
  const int count = field.integer(-2, INT_MAX);  // llama.cpp's -2 is "until the context is full"
  limit = count < 0 ? std::nullopt : std::optional(count);
}

std::vector<std::string> read_stops(const JsonField& field) {
  std::vector<std::string> stops;
  for (const JsonField& stop : field.is_string() ? std::vector{field} : field.items())
    stops.push_back(stop.string());
  std::erase(stops, "");
  return stops;
}

bool is_thinking_effort(const JsonField& effort) {
  return effort.one_of<bool>({{"none", false},
                              {"minimal", false},
                              {"low", true},
                              {"medium", true},
                              {"high", true},
                              {"xhigh", true},
                              {"max", true}});
}

Role read_role(const JsonField& role) {
  return role.one_of<Role>({{"assistant", Role::assistant},
                            {"developer", Role::developer},
                            {"system", Role::system},
                            {"tool", Role::tool},
                            {"user", Role::user}});
}

bool has_parts(const JsonField& content, Role role) {
  const auto is_part = [](const JsonField& item) {
    return item.is_object() && item["type"].is_string();
  };
  return content.is_array() &&
         (role != Role::tool || std::ranges::all_of(content.items(), is_part));
}

std::string plain_content(const JsonField& content, Role role) {
  return role == Role::tool ? content.text() : content.string_or("");
}

void append_paragraph(Message& message, std::string_view text) {
  if (!message.text.empty() && !text.empty()) message.text += "\n\n";
  message.text += text;
}

void check_may_attach(const Message& message, const JsonField& type) {
  if (message.role != Role::user && message.role != Role::tool)
    type.refuse("text: only a user or a tool sends anything else");
}

int read_image_budget(const JsonField& image, int fallback) {
  if (const JsonField detail = image["detail"]) {
    fallback = detail.one_of<int>({{"auto", fallback},
                                   {"low", Image::budgets.front()},
                                   {"high", Image::budgets.back()},
                                   {"original", Image::budgets.back()}});
  }
  return read_image_tokens(image["image_tokens"], fallback);
}

Tool read_function(const JsonField& function, const char* schema_key) {
  const JsonField schema = function[schema_key];
  if (schema && !schema.is_object()) schema.refuse("a JSON Schema, which is an object");
  return {.name = function["name"].string(),
          .description = function["description"].string_or(""),
          .parameters = schema.json(),
          .strict = function["strict"].boolean_or(false)};
}

void read_openai_tool_choice(const JsonField& body, ChatOptions& options) {
  const JsonField choice = body["tool_choice"];
  options.tool_use.parallel = body["parallel_tool_calls"].boolean_or(true);
  if (!choice) return;
  if (choice.is_string()) {
    options.tool_use.mode = read_tool_mode(choice);
  } else if (choice["type"].string_or("") == "allowed_tools") {
    read_allowed_tools(choice["allowed_tools"] | choice, options);
  } else {
    options.tool_use = {ToolUse::Mode::required, read_chosen_name(choice, options.tools), false};
  }
}

void read_format(const JsonField& format, ChatOptions& options) {
  if (!format) return;
  const bool is_json =
      format["type"].one_of<bool>({{"json_object", true}, {"json_schema", true}, {"text", false}});
  if (!is_json) return;
  // Chat Completions nests the schema where the other protocols do not.
  const JsonField nested = format["json_schema"];
  const JsonField schema = nested["schema"] | format["schema"];
  if (!schema && format["type"].string() == "json_schema")
    (nested | format)["schema"].refuse("a JSON Schema");
  options.schema = schema ? schema.json() : R"({"type":"object"})";
  options.strict_schema = (nested["strict"] | format["strict"]).boolean_or(false);
}

std::vector<Token> encode_as_asked(std::string_view text, const JsonField& body,
                                   const Tokenizer& tokenizer) {
  return body["parse_special"].boolean_or(false) ? tokenizer.encode_special(text)
                                                 : tokenizer.encode(text);
}

std::vector<Token> read_token_ids(const JsonField& ids, const Tokenizer& tokenizer) {
  if (!ids.is_array()) ids.refuse("an array of token ids");
  std::vector<Token> tokens;
  for (const JsonField& id : ids.items()) tokens.push_back(id.integer(0, tokenizer.size() - 1));
  return tokens;
}

bool add_missing_bos(std::vector<Token>& tokens, const Tokenizer& tokenizer) {
  if (!tokens.empty() && tokens.front() == tokenizer.bos()) return false;
  tokens.insert(tokens.begin(), tokenizer.bos());
  return true;
}

}  // namespace carat::serve
