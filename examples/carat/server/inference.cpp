#include "examples/carat/server/inference.h"

#include <fmt/format.h>

#include <utility>

#include "examples/carat/server/limits.h"

namespace carat::serve {
namespace {

/// The choices of one request. All are generated at once, and they are sent one after another.
class RunningInference {
 public:
  RunningInference(const ServedModel& served, InferenceRequest request,
                   std::unique_ptr<ResponseWriter> writer, std::stop_token disconnected)
      : choices_per_prompt_(request.choices),
        writer_(std::move(writer)),
        images_(std::move(request.images)),
        disconnected_(std::move(disconnected)) {
    ChatOptions& options = request.options;
    const auto seed = options.sampling.seed;
    const std::size_t prompts = request.is_chat() ? 1 : request.prompts.size();
    for (std::size_t prompt = 0; prompt < prompts; ++prompt) {
      for (int choice = 0; choice < request.choices; ++choice) {
        if (seed) options.sampling.seed = *seed + choice;
        choices_.push_back(request.is_chat()
                               ? served.scheduler.chat(request.messages, options)
                               : served.scheduler.complete(request.prompts[prompt], raw(options)));
      }
    }
  }

  std::string body() {
    std::vector<Reply> replies(choices_.size());
    for (int choice = 0; choice < std::ssize(choices_); ++choice)
      replies[choice] = wait(choice, {});
    return writer_->body(replies, usage_);
  }

  void stream(const HttpExchange::Send& send) {
    const Chat::OnDelta on_delta = [&](const Delta& delta) { send(writer_->delta(delta)); };
    try {
      for (int choice = 0; choice < std::ssize(choices_); ++choice) {
        send(writer_->begin_choice(choice));
        send(writer_->end_choice(wait(choice, on_delta)));
      }
      send(writer_->end_stream(usage_));
    } catch (const std::exception& error) {
      send(writer_->fail_stream(error));
    }
  }

 private:
  static CompletionOptions raw(const ChatOptions& options) {
    return {options.sampling, options.max_tokens, options.stop, options.logprobs, options.draft};
  }

  Reply wait(int choice, const Chat::OnDelta& on_delta) {
    Reply reply;
    try {
      reply = choices_[choice].wait(on_delta, {.stop = disconnected_});
    } catch (const Error& error) {
      throw HttpError(500, error.what());  // the request was accepted, so the fault is not its own
    }
    if (reply.finish == Finish::stopped) throw HttpError(400, "the client has hung up");
    usage_.completion += reply.statistics.generated_tokens;
    usage_.drafted += reply.statistics.drafted_tokens;
    usage_.accepted += reply.statistics.accepted_tokens;
    if (choice % choices_per_prompt_ == 0) {
      usage_.prompt += reply.statistics.prompt_tokens;
      usage_.cached += reply.statistics.cached_tokens;
    }
    return reply;
  }

  int choices_per_prompt_;
  std::unique_ptr<ResponseWriter> writer_;
  std::unique_ptr<ImageReader> images_;
  std::stop_token disconnected_;
  std::vector<Request> choices_;
  Usage usage_;
};

}  // namespace

void run_inference(const ServedModel& served, InferenceRequest request,
                   std::unique_ptr<ResponseWriter> writer, HttpExchange& exchange) {
  const bool is_streamed = request.is_streamed;
  const auto inference = std::make_shared<RunningInference>(
      served, std::move(request), std::move(writer), exchange.disconnected);
  if (!is_streamed) {
    exchange.content = inference->body();
    return;
  }
  exchange.content_type = "text/event-stream";
  exchange.response_headers["Cache-Control"] = "no-cache";
  exchange.stream = [inference](const HttpExchange::Send& send) { inference->stream(send); };
}

int status_of(const std::exception& error) {
  if (const auto* http = dynamic_cast<const HttpError*>(&error)) return http->status;
  if (dynamic_cast<const QueueFull*>(&error) != nullptr) return 429;
  return dynamic_cast<const Error*>(&error) != nullptr ? 400 : 500;
}

void check_text_size(std::size_t bytes) {
  if (bytes <= limits::text_bytes) return;
  throw HttpError(413, fmt::format("the body is over the limit of {} MiB, images apart",
                                   limits::text_bytes >> 20));
}

}  // namespace carat::serve
