#include "examples/carat/server/service.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <memory>
#include <utility>
#include <vector>

#include "examples/carat/server/requests.h"
#include "examples/carat/server/responses.h"

namespace carat::serve {
namespace {

using Route = ResponseWriter::Route;

/// The choices of one request. All are generated at once, and sent one after another.
struct Answers {
  ResponseWriter writer;
  Delivery delivery;
  std::unique_ptr<ImageReader> images = {};
  std::vector<Request> requests = {};
  Usage usage = {};

  /// `submit` queues a request with the options as they then are.
  template <typename Submit>
  void add_choices(Sampling& sampling, const Submit& submit) {
    const auto seed = sampling.seed;
    for (int choice = 0; choice < delivery.choices; ++choice) {
      if (seed) sampling.seed = *seed + choice;
      requests.push_back(submit());
    }
    sampling.seed = seed;
  }

  Reply wait(int choice, const Chat::OnDelta& on_delta, const std::stop_token& stop) {
    Reply reply;
    try {
      reply = requests[choice].wait(on_delta, {.stop = stop});
    } catch (const Error& error) {
      throw HttpError(500, error.what());
    }
    if (reply.finish == Finish::stopped) throw HttpError(400, "the client has hung up");
    usage.completion += reply.statistics.generated_tokens;
    usage.drafted += reply.statistics.drafted_tokens;
    usage.accepted += reply.statistics.accepted_tokens;
    if (choice % delivery.choices == 0) {
      usage.prompt += reply.statistics.prompt_tokens;
      usage.cached += reply.statistics.cached_tokens;
    }
    return reply;
  }

  std::string whole(const std::stop_token& gone) {
    std::vector<Reply> replies(requests.size());
    for (int choice = 0; choice < std::ssize(requests); ++choice)
      replies[choice] = wait(choice, {}, gone);
    return writer.whole(replies, usage);
  }

  void stream(const Exchange::Send& send, const std::stop_token& gone) {
    const auto emit = [&](std::string_view event) {
      if (!event.empty() && !send(event)) throw Error("the client has stopped reading");
    };
    try {
      for (int choice = 0; choice < std::ssize(requests); ++choice) {
        emit(writer.begin_event(choice));
        const auto on_delta = [&](const Delta& delta) { emit(writer.delta_event(delta)); };
        emit(writer.end_event(wait(choice, on_delta, gone)));
      }
      if (delivery.streams_usage) emit(writer.usage_event(usage));
      emit("data: [DONE]\n\n");
    } catch (const std::exception& error) {
      send(fmt::format("data: {}\n\n", error_json(error)));
    }
  }
};

void deliver(Answers answers, Exchange& exchange) {
  if (!answers.delivery.is_streamed) {
    exchange.content = answers.whole(exchange.gone);
    return;
  }
  exchange.content_type = "text/event-stream";
  exchange.response_headers["Cache-Control"] = "no-cache";
  exchange.stream = [shared = std::make_shared<Answers>(std::move(answers)), gone = exchange.gone](
                        const Exchange::Send& send) { shared->stream(send, gone); };
}

}  // namespace

Service::Service(const Model& model, const SchedulerOptions& options, std::string name,
                 ChatOptions defaults, Sight& sight)
    : model_(model),
      scheduler_(model, options),
      name_(std::move(name)),
      defaults_(std::move(defaults)),
      sight_(sight) {}

void Service::respond(Exchange& exchange) const {
  struct Entry {
    std::string_view method;
    std::string_view path;  ///< a prefix, if it ends in a slash
    void (Service::*handle)(Exchange&) const;
  };
  static constexpr Entry routes[] = {
      {"POST", "/v1/chat/completions", &Service::chat},
      {"POST", "/v1/completions", &Service::complete},
      {"POST", "/tokenize", &Service::tokenize},
      {"GET", "/v1/models", &Service::list_models},
      {"GET", "/v1/models/", &Service::show_model},
      {"GET", "/health", &Service::health},
      {"GET", "/metrics", &Service::metrics},
  };
  const std::string_view path = exchange.path;
  const std::string method = exchange.method == "HEAD" ? "GET" : exchange.method;
  for (const Entry& route : routes) {
    if (route.path.ends_with('/') ? !path.starts_with(route.path) : path != route.path) continue;
    if (method == route.method) return (this->*route.handle)(exchange);
    exchange.response_headers["Allow"] = route.method;
    if (method == "OPTIONS") return;
    throw HttpError(405, fmt::format("{} takes {}, not {}", path, route.method, method));
  }
  throw HttpError(404, fmt::format("there is no route {}; chat is at /v1/chat/completions", path));
}

void Service::chat(Exchange& exchange) const {
  auto images = std::make_unique<ImageReader>(sight_, exchange.gone);
  ChatRequest request =
      parse_chat(std::exchange(exchange.body, {}), model_.tokenizer(), defaults_, *images);
  Answers answers = {{Route::chat, name_, request.options.logprobs.has_value()},
                     request.delivery,
                     std::move(images)};
  answers.add_choices(request.options.sampling,
                      [&] { return scheduler_.chat(request.messages, request.options); });
  deliver(std::move(answers), exchange);
}

void Service::complete(Exchange& exchange) const {
  CompletionRequest request = parse_completion(exchange.body, model_.tokenizer(), defaults_);
  Answers answers = {{Route::completion, name_, request.options.logprobs.has_value()},
                     request.delivery};
  for (const std::vector<Token>& prompt : request.prompts) {
    answers.add_choices(request.options.sampling,
                        [&] { return scheduler_.complete(prompt, request.options); });
  }
  deliver(std::move(answers), exchange);
}

void Service::tokenize(Exchange& exchange) const {
  const std::vector<Token> tokens = parse_tokenize(exchange.body, model_.tokenizer());
  exchange.content =
      fmt::format(R"({{"tokens":[{}],"count":{}}})", fmt::join(tokens, ","), tokens.size());
}

void Service::list_models(Exchange& exchange) const {
  exchange.content = fmt::format(R"({{"object":"list","data":[{}]}})", model_json());
}

void Service::show_model(Exchange& exchange) const {
  if (exchange.path != "/v1/models/" + name_)
    throw HttpError(404, fmt::format("the only model here is '{}'", name_), "model");
  exchange.content = model_json();
}

std::string Service::model_json() const {
  return fmt::format(
      R"({{"id":{},"object":"model","created":{},"owned_by":"carat","max_model_len":{}}})",
      json_string(name_), started_, model_.info().context);
}

void Service::health(Exchange& exchange) const {
  exchange.content =
      fmt::format(R"({{"status":"ok","model":{},"device":"{}","backend":{},"context":{}}})",
                  json_string(name_), model_.info().device == Device::cuda ? "cuda" : "cpu",
                  json_string(model_.backend()), model_.info().context);
}

void Service::metrics(Exchange& exchange) const {
  exchange.content_type = "text/plain; version=0.0.4; charset=utf-8";
  const auto add = [&](std::string_view name, std::uint64_t value, std::string_view help) {
    exchange.content +=
        fmt::format("# HELP carat_{0} {1}.\n# TYPE carat_{0} {2}\ncarat_{0} {3}\n", name, help,
                    name.ends_with("_total") ? "counter" : "gauge", value);
  };
  const SchedulerStatus status = scheduler_.status();
  add("requests_running", status.running, "Answers being generated");
  add("requests_waiting", status.waiting, "Answers in the queue");
  add("cache_budget_bytes", status.budget_bytes, "The most that keys and values may take");
  add("cache_used_bytes", status.used_bytes, "Keys and values held");
  add("cache_reusable_bytes", status.reusable_bytes, "Keys and values held for later requests");
  add("batches_total", status.batches, "Batches run");
  add("tokens_computed_total", status.computed_tokens, "Tokens that went through the model");
  add("tokens_cached_total", status.cached_tokens, "Prompt tokens found in the cache");
  add("tokens_generated_total", status.generated_tokens, "Tokens drawn");
  add("tokens_drafted_total", status.drafted_tokens, "Tokens guessed ahead");
  add("tokens_accepted_total", status.accepted_tokens, "Guessed tokens that proved right");
  add("preemptions_total", status.preemptions, "Times that an answer gave up its memory");
}

}  // namespace carat::serve
