#include "examples/carat/server/routes.h"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <utf8.h>

#include <algorithm>
#include <ctime>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>
#include <vector>

#include "examples/carat/server/common_fields.h"
#include "examples/carat/server/limits.h"
#include "examples/carat/server/page/page.h"
#include "examples/carat/server/protocols.h"

namespace carat::serve {
namespace {

const std::time_t start_time = std::time(nullptr);

/// Takes the body out of the exchange, since it may be large and the answer may take long.
RequestSource take_body(ServedModel& served, HttpExchange& exchange) {
  const std::size_t bytes = exchange.body.size();
  return {JsonField::parse(std::move(exchange.body)), bytes, served, exchange.disconnected};
}

/// Answers a request in the protocol that has this reader and this writer.
template <auto read, auto make_writer, auto take = take_body>
void generate(ServedModel& served, HttpExchange& exchange) {
  std::optional source = take(served, exchange);
  const auto make_writer_and_free_body = [&](const InferenceRequest& request) {
    std::unique_ptr<ResponseWriter> writer = make_writer(*source, request);
    source.reset();
    return writer;
  };
  run_inference(served, read(*source), make_writer_and_free_body, exchange);
}

template <auto read>
std::size_t count_prompt(ServedModel& served, HttpExchange& exchange) {
  return apply_template(served, read(take_body(served, exchange))).size();
}

void count_input_tokens(ServedModel& served, HttpExchange& exchange) {
  const std::size_t count = count_prompt<responses::read_request>(served, exchange);
  exchange.content = serialize({{"object", "response.input_tokens"}, {"input_tokens", count}});
}

void count_message_tokens(ServedModel& served, HttpExchange& exchange) {
  const std::size_t count = count_prompt<anthropic::read_prompt>(served, exchange);
  exchange.content = serialize({{"input_tokens", count}});
}

/// Removes the beginning of the model's turn. Inside a tool loop that turn has begun already.
void drop_generation_prompt(std::vector<Token>& tokens, const InferenceRequest& request,
                            const Tokenizer& tokenizer) {
  const Message& last = request.messages.back();
  if (last.role == Role::tool || !last.calls.empty()) return;
  if (last.role == Role::assistant && request.options.continue_final_message) return;
  const auto turn = std::find(tokens.rbegin(), tokens.rend(), tokenizer.find("<|turn>"));
  if (turn != tokens.rend()) tokens.erase(std::prev(turn.base()), tokens.end());
}

/// Only the tokens tell a special token from its spelling in a user's text.
void show_prompt(ServedModel& served, HttpExchange& exchange) {
  const RequestSource source = take_body(served, exchange);
  const InferenceRequest request = openai::read_chat(source);
  std::vector<Token> tokens = apply_template(served, request);
  if (!source.body["add_generation_prompt"].boolean_or(true))
    drop_generation_prompt(tokens, request, served.model.tokenizer());
  exchange.content =
      serialize({{"prompt", served.model.tokenizer().decode(tokens)}, {"tokens", tokens}});
}

/// A piece that is not whole characters is given as an array of bytes.
JsonValue pieces_json(std::span<const Token> tokens, const Tokenizer& tokenizer) {
  JsonValue list = JsonValue::array();
  for (const Token token : tokens) {
    const std::string bytes = tokenizer.bytes(token);
    list.push_back({{"id", token}, {"piece", bytes}});
    if (!utf8::is_valid(bytes.begin(), bytes.end()))
      list.back()["piece"] = std::vector<std::uint8_t>(bytes.begin(), bytes.end());
  }
  return list;
}

/// This and `detokenize` have the field names of both llama.cpp and vLLM.
void tokenize(ServedModel& served, HttpExchange& exchange) {
  check_text_size(exchange.body.size());
  const JsonField body = take_body(served, exchange).body;
  const Tokenizer tokenizer = served.model.tokenizer();
  std::vector<Token> tokens =
      encode_as_asked((body["prompt"] | body["content"]).string(), body, tokenizer);
  if ((body["add_special"] | body["add_special_tokens"]).boolean_or(false))
    add_missing_bos(tokens, tokenizer);
  const bool with_pieces = body["with_pieces"].boolean_or(false);
  if (with_pieces && tokens.size() > limits::json_values)
    body["with_pieces"].refuse(fmt::format("false for over {} tokens", limits::json_values));
  exchange.content =
      serialize({{"tokens", with_pieces ? pieces_json(tokens, tokenizer) : JsonValue(tokens)},
                 {"count", tokens.size()}});
}

void detokenize(ServedModel& served, HttpExchange& exchange) {
  check_text_size(exchange.body.size());
  const Tokenizer tokenizer = served.model.tokenizer();
  const std::string text =
      tokenizer.decode(read_token_ids(take_body(served, exchange).body["tokens"], tokenizer));
  exchange.content = serialize({{"content", text}, {"prompt", text}});
}

/// vLLM's route. Where lm-eval finds it, it uses the server's tokenizer and needs none of its own.
void tokenizer_info(ServedModel& served, HttpExchange& exchange) {
  const Tokenizer tokenizer = served.model.tokenizer();
  exchange.content = serialize({{"bos_token", tokenizer.bytes(tokenizer.bos())},
                                {"eos_token", tokenizer.bytes(tokenizer.end_tokens().front())}});
}

/// OpenAI and Anthropic list models at the same route, so this has the fields of both.
JsonValue model_json(const ServedModel& served) {
  return {{"id", served.name},
          {"object", "model"},
          {"created", start_time},
          {"owned_by", "carat"},
          {"max_model_len", served.model.info().context},
          {"type", "model"},
          {"display_name", served.name},
          {"created_at", fmt::format("{:%FT%TZ}", fmt::gmtime(start_time))},
          {"lifecycle", "active"},
          {"max_input_tokens", served.model.info().context}};
}

void list_models(ServedModel& served, HttpExchange& exchange) {
  exchange.content = serialize({{"object", "list"},
                                {"data", JsonValue::array({model_json(served)})},
                                {"first_id", served.name},
                                {"last_id", served.name},
                                {"has_more", false}});
}

void show_model(ServedModel& served, HttpExchange& exchange) {
  if (exchange.path != "/v1/models/" + served.name)
    throw HttpError(404, fmt::format("the only model here is '{}'", served.name), "model");
  exchange.content = serialize(model_json(served));
}

void health(ServedModel& served, HttpExchange& exchange) {
  const ModelInfo& info = served.model.info();
  exchange.content = serialize({{"status", "ok"},
                                {"model", served.name},
                                {"device", info.device == Device::cuda ? "cuda" : "cpu"},
                                {"backend", served.model.backend()},
                                {"context", info.context}});
}

void metrics(ServedModel& served, HttpExchange& exchange) {
  exchange.content_type = "text/plain; version=0.0.4; charset=utf-8";
  exchange.content = metrics_text(served.scheduler.status(), served.latencies);
}

struct Route {
  std::string_view method;
  std::string_view path;  ///< a prefix, if it ends in a slash
  void (*handle)(ServedModel&, HttpExchange&);
};

constexpr Route routes[] = {
    {"POST", "/v1/chat/completions", generate<openai::read_chat, openai::make_writer>},
    {"POST", "/v1/completions", generate<openai::read_completion, openai::make_writer>},
    {"POST", "/v1/responses", generate<responses::read_request, responses::make_writer>},
    {"POST", "/v1/responses/input_tokens", count_input_tokens},
    {"POST", "/v1/messages", generate<anthropic::read_request, anthropic::make_writer>},
    {"POST", "/v1/messages/count_tokens", count_message_tokens},
    {"POST", "/v1/audio/transcriptions",
     generate<transcriptions::read_request, transcriptions::make_writer,
              transcriptions::take_form>},
    {"POST", "/apply-template", show_prompt},
    {"POST", "/tokenize", tokenize},
    {"POST", "/detokenize", detokenize},
    {"GET", "/tokenizer_info", tokenizer_info},
    {"GET", "/v1/models", list_models},
    {"GET", "/v1/models/", show_model},
    {"GET", "/health", health},
    {"GET", "/metrics", metrics},
};

}  // namespace

void respond(ServedModel& served, HttpExchange& exchange) {
  if (asks_for_page(exchange)) return respond_with_page(exchange);
  const std::string_view path = exchange.path;
  const std::string method = exchange.method == "HEAD" ? "GET" : exchange.method;
  for (const Route& route : routes) {
    if (route.path.ends_with('/') ? !path.starts_with(route.path) : path != route.path) continue;
    if (method == route.method) return route.handle(served, exchange);
    exchange.response_headers["Allow"] = route.method;
    if (method == "OPTIONS") return;
    throw HttpError(405, fmt::format("{} takes {}, not {}", path, route.method, method));
  }
  throw HttpError(404, fmt::format("there is no route {}; chat is at /v1/chat/completions, "
                                   "/v1/responses and /v1/messages",
                                   path));
}

void respond_with_error(HttpExchange& exchange, const std::exception& error) {
  exchange.status = status_of(error);
  const bool is_anthropic =
      exchange.path.starts_with("/v1/messages") || exchange.headers.contains("anthropic-version");
  exchange.content = is_anthropic ? anthropic::error_body(error) : openai::error_body(error);
  if (exchange.status == 429) exchange.response_headers["Retry-After"] = "1";
}

}  // namespace carat::serve
