#include "examples/carat/server/routes.h"

#include <fmt/format.h>

#include <ctime>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "examples/carat/server/json.h"
#include "examples/carat/server/openai.h"

namespace carat::serve {
namespace {

const std::time_t start_time = std::time(nullptr);

void respond_as_openai(const ServedModel& served, InferenceRequest request,
                       HttpExchange& exchange) {
  std::string().swap(exchange.body);  // it may be large, and the answer may take long
  auto writer = openai::make_writer(request, served);
  run_inference(served, std::move(request), std::move(writer), exchange);
}

void chat_completions(ServedModel& served, HttpExchange& exchange) {
  respond_as_openai(served, openai::read_chat(exchange.body, served, exchange.disconnected),
                    exchange);
}

void completions(ServedModel& served, HttpExchange& exchange) {
  respond_as_openai(served, openai::read_completion(exchange.body, served), exchange);
}

/// Takes the field names of both llama.cpp and vLLM.
void tokenize(ServedModel& served, HttpExchange& exchange) {
  check_text_size(exchange.body.size());
  const JsonField body = JsonField::parse(exchange.body);
  const Tokenizer tokenizer = served.model.tokenizer();
  std::vector<Token> tokens = tokenizer.encode((body["prompt"] | body["content"]).string());
  if ((body["add_special"] | body["add_special_tokens"]).boolean_or(false))
    tokens.insert(tokens.begin(), tokenizer.bos());
  exchange.content = serialize({{"tokens", tokens}, {"count", tokens.size()}});
}

JsonValue model_json(const ServedModel& served) {
  return {{"id", served.name},
          {"object", "model"},
          {"created", start_time},
          {"owned_by", "carat"},
          {"max_model_len", served.model.info().context}};
}

void list_models(ServedModel& served, HttpExchange& exchange) {
  exchange.content =
      serialize({{"object", "list"}, {"data", JsonValue::array({model_json(served)})}});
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

/// In Prometheus's text format.
void metrics(ServedModel& served, HttpExchange& exchange) {
  exchange.content_type = "text/plain; version=0.0.4; charset=utf-8";
  const auto add = [&](std::string_view name, std::uint64_t value, std::string_view help) {
    exchange.content +=
        fmt::format("# HELP carat_{0} {1}.\n# TYPE carat_{0} {2}\ncarat_{0} {3}\n", name, help,
                    name.ends_with("_total") ? "counter" : "gauge", value);
  };
  const SchedulerStatus status = served.scheduler.status();
  add("requests_running", status.running, "Requests in prefill or decode");
  add("requests_waiting", status.waiting, "Requests in the queue");
  add("cache_budget_bytes", status.budget_bytes, "The most memory that the KV cache may take");
  add("cache_used_bytes", status.used_bytes, "KV cache in use, the prefix cache included");
  add("cache_reusable_bytes", status.reusable_bytes, "KV cache held by the prefix cache");
  add("batches_total", status.batches, "Batches run");
  add("tokens_computed_total", status.computed_tokens, "Tokens run in prefill and decode");
  add("tokens_cached_total", status.cached_tokens, "Prompt tokens found in the prefix cache");
  add("tokens_generated_total", status.generated_tokens, "Tokens sampled");
  add("tokens_drafted_total", status.drafted_tokens, "Draft tokens of speculative decoding");
  add("tokens_accepted_total", status.accepted_tokens, "Draft tokens that were accepted");
  add("preemptions_total", status.preemptions, "Times that a request had to give up its KV cache");
}

struct Route {
  std::string_view method;
  std::string_view path;  ///< a prefix, if it ends in a slash
  void (*handle)(ServedModel&, HttpExchange&);
};

constexpr Route routes[] = {
    {"POST", "/v1/chat/completions", chat_completions},
    {"POST", "/v1/completions", completions},
    {"POST", "/tokenize", tokenize},
    {"GET", "/v1/models", list_models},
    {"GET", "/v1/models/", show_model},
    {"GET", "/health", health},
    {"GET", "/metrics", metrics},
};

}  // namespace

void respond(ServedModel& served, HttpExchange& exchange) {
  const std::string_view path = exchange.path;
  const std::string method = exchange.method == "HEAD" ? "GET" : exchange.method;
  for (const Route& route : routes) {
    if (route.path.ends_with('/') ? !path.starts_with(route.path) : path != route.path) continue;
    if (method == route.method) return route.handle(served, exchange);
    exchange.response_headers["Allow"] = route.method;
    if (method == "OPTIONS") return;
    throw HttpError(405, fmt::format("{} takes {}, not {}", path, route.method, method));
  }
  throw HttpError(404, fmt::format("there is no route {}; chat is at /v1/chat/completions", path));
}

void respond_with_error(HttpExchange& exchange, const std::exception& error) {
  exchange.status = status_of(error);
  exchange.content = openai::error_body(error);
  if (exchange.status == 429) exchange.response_headers["Retry-After"] = "1";
}

}  // namespace carat::serve
