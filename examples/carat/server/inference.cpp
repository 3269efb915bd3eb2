#include "examples/carat/server/inference.h"

#include <fmt/format.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <random>
#include <thread>
#include <utility>

#include "examples/carat/server/limits.h"

namespace carat::serve {
namespace {

using std::chrono::steady_clock;

constexpr std::chrono::milliseconds queue_retry_time(20);

/// Sends a writer's events. The connection's thread is blocked for as long as a request waits in
/// the queue or in prefill, so a second thread sends keep-alives when nothing else has been sent.
class EventStream {
 public:
  EventStream(ResponseWriter& writer, const HttpExchange::Send& send)
      : writer_(writer), send_(send) {}

  /// Sends what a member function of the writer returns.
  template <typename Function, typename... Arguments>
  void write(Function function, const Arguments&... arguments) {
    const std::scoped_lock lock(mutex_);
    send((writer_.*function)(arguments...));
  }

  /// Keep-alives are sent until the returned thread is destroyed.
  std::jthread start_keep_alives() {
    return std::jthread([this](const std::stop_token& stop) {
      std::condition_variable_any timer;
      std::unique_lock lock(mutex_);
      while (!stop.stop_requested()) {
        if (steady_clock::now() >= keep_alive_due_) send(writer_.keep_alive());
        timer.wait_until(lock, stop, steady_clock::time_point(keep_alive_due_),
                         [] { return false; });
      }
    });
  }

 private:
  void send(std::string_view events) {
    if (events.empty()) return;
    keep_alive_due_ = steady_clock::now() + limits::keep_alive_time;
    try {
      send_(events);
    } catch (const std::exception&) {
      return;  // the exchange now counts as disconnected, which ends the answer
    }
  }

  std::mutex mutex_;  ///< guards all of the following
  ResponseWriter& writer_;
  const HttpExchange::Send& send_;
  steady_clock::time_point keep_alive_due_ = steady_clock::now() + limits::keep_alive_time;
};

CompletionOptions completion_options(const ChatOptions& options, bool echoes_prompt) {
  return {.sampling = options.sampling,
          .max_tokens = options.max_tokens,
          .stop = options.stop,
          .logprobs = options.logprobs,
          .draft = options.draft,
          .prompt_logprobs = echoes_prompt ? options.logprobs : std::nullopt};
}

/// The choices of one request. All are generated at once, and they are sent one after another. A
/// transcription may have more pieces than the queue holds, so only a few of them run at a time.
class RunningInference {
 public:
  RunningInference(ServedModel& served, InferenceRequest request, const MakeWriter& make_writer,
                   HttpExchange& exchange)
      : choices_per_prompt_(request.choices),
        media_(std::move(request.media)),
        exchange_(exchange),
        latencies_(served.latencies) {
    request.pieces.empty() ? submit_choices(served, request) : begin_pieces(served, request);
    writer_ = make_writer(request);
  }

  std::string body() {
    std::vector<Reply> replies(num_choices_);
    for (int choice = 0; choice < num_choices_; ++choice) replies[choice] = wait(choice, {});
    exchange_.content_type = writer_->body_type();
    return writer_->body(replies, usage_);
  }

  void stream(const HttpExchange::Send& send) {
    EventStream events(*writer_, send);
    try {
      const std::jthread keep_alives = events.start_keep_alives();
      const auto on_delta = [&](const Delta& delta) {
        events.write(&ResponseWriter::delta, delta);
      };
      for (int choice = 0; choice < num_choices_; ++choice) {
        events.write(&ResponseWriter::begin_choice, choice);
        events.write(&ResponseWriter::end_choice, wait(choice, on_delta));
      }
    } catch (const std::exception& error) {
      exchange_.status = status_of(error);  // for the log, since the client has had its 200
      return events.write(&ResponseWriter::fail_stream, error);
    }
    events.write(&ResponseWriter::end_stream, usage_);
  }

 private:
  void submit_choices(const ServedModel& served, const InferenceRequest& request) {
    ChatOptions options = request.options;
    options.stream_calls = true;
    const auto seed = options.sampling.seed;
    const std::size_t prompts = request.is_chat() ? 1 : request.prompts.size();
    for (std::size_t prompt = 0; prompt < prompts; ++prompt) {
      for (int choice = 0; choice < request.choices; ++choice) {
        if (seed) options.sampling.seed = *seed + choice;
        choices_.push_back(
            request.is_chat()
                ? served.scheduler.chat(request.messages, options)
                : served.scheduler.complete(request.prompts[prompt].tokens,
                                            completion_options(options, request.echoes_prompt)));
      }
    }
    num_choices_ = static_cast<int>(choices_.size());
  }

  void begin_pieces(const ServedModel& served, const InferenceRequest& request) {
    num_choices_ = static_cast<int>(request.pieces.size());
    submit_piece_ = [&scheduler = served.scheduler, messages = request.messages,
                     options = request.options,
                     pieces = request.pieces](std::size_t index) mutable {
      messages.back().audio = {{pieces[index], messages.back().text.size()}};
      return scheduler.chat(messages, options);
    };
    submit_pieces_from(0);
  }

  /// Submits this piece and the next few. Once a transcription has begun it is not refused: if the
  /// queue is full, it waits for a place.
  void submit_pieces_from(int piece) {
    while (std::ssize(choices_) < std::min(piece + limits::pieces_at_once, num_choices_)) {
      try {
        choices_.push_back(submit_piece_(choices_.size()));
      } catch (const QueueFull&) {
        if (choices_.empty()) throw;
        if (std::ssize(choices_) > piece) return;
        if (exchange_.disconnected.stop_requested()) throw client_hung_up();
        std::this_thread::sleep_for(queue_retry_time);
      }
    }
  }

  Reply wait(int choice, const Chat::OnDelta& on_delta) {
    if (submit_piece_) submit_pieces_from(choice);
    // Only the first choice is delivered as it is generated, so only its times mean anything.
    const auto timed = [&](const Delta& delta) {
      if (choice == 0) record_latency();
      if (on_delta) on_delta(delta);
    };
    Reply reply;
    try {
      reply = choices_[choice].wait(timed, {.stop = exchange_.disconnected});
    } catch (const Error& error) {
      throw HttpError(500, error.what());  // the request was accepted, so the fault is not its own
    }
    count(reply.statistics, /*with_prompt=*/choice % choices_per_prompt_ == 0);
    if (reply.finish == Finish::stopped) throw client_hung_up();
    if (!last_token_time_ && reply.statistics.generated_tokens > 0) record_latency();
    return reply;
  }

  void record_latency() {
    const steady_clock::time_point now = steady_clock::now();
    LatencyHistogram& histogram =
        last_token_time_ ? latencies_.between_tokens : latencies_.first_token;
    histogram.add(now - last_token_time_.value_or(exchange_.start));
    last_token_time_ = now;
  }

  void count(const Statistics& choice, bool with_prompt) {
    if (with_prompt) {
      usage_.prompt_tokens += choice.prompt_tokens;
      usage_.cached_tokens += choice.cached_tokens;
    }
    usage_.generated_tokens += choice.generated_tokens;
    usage_.thought_tokens += choice.thought_tokens;
    usage_.drafted_tokens += choice.drafted_tokens;
    usage_.accepted_tokens += choice.accepted_tokens;
    const auto combine = [&](double& all, double one) {
      all = submit_piece_ ? all + one : std::max(all, one);
    };
    combine(usage_.prompt_seconds, choice.prompt_seconds);
    combine(usage_.generation_seconds, choice.generation_seconds);
    exchange_.summary = summarize(usage_);
  }

  int choices_per_prompt_;
  std::unique_ptr<ResponseWriter> writer_;
  std::unique_ptr<MediaReader> media_;
  HttpExchange& exchange_;
  Latencies& latencies_;
  int num_choices_ = 0;
  std::vector<Request> choices_;                      ///< those that have been submitted
  std::function<Request(std::size_t)> submit_piece_;  ///< is set for a transcription
  Statistics usage_;
  std::optional<steady_clock::time_point> last_token_time_;
};

}  // namespace

void run_inference(ServedModel& served, InferenceRequest request, const MakeWriter& make_writer,
                   HttpExchange& exchange) {
  const bool is_streamed = request.is_streamed;
  const auto inference =
      std::make_shared<RunningInference>(served, std::move(request), make_writer, exchange);
  if (!is_streamed) {
    exchange.content = inference->body();
    return;
  }
  exchange.content_type = "text/event-stream";
  exchange.response_headers["Cache-Control"] = "no-cache";
  exchange.response_headers["X-Accel-Buffering"] = "no";  // or nginx would hold the events back
  exchange.stream = [inference](const HttpExchange::Send& send) { inference->stream(send); };
}

std::vector<Token> apply_template(const ServedModel& served, const InferenceRequest& request) {
  Chat chat(served.model, request.options);
  chat.history() = request.messages;
  return chat.prompt();
}

int status_of(const std::exception& error) {
  if (const auto* http = dynamic_cast<const HttpError*>(&error)) return http->status;
  if (dynamic_cast<const QueueFull*>(&error) != nullptr) return 429;
  return dynamic_cast<const Error*>(&error) != nullptr ? 400 : 500;
}

void check_text_size(std::size_t bytes) {
  if (bytes <= limits::text_bytes) return;
  throw HttpError(413, fmt::format("the body is over the limit of {} MiB, images and audio apart",
                                   limits::text_bytes >> 20));
}

std::string server_sent_event(std::string_view data, std::string_view name) {
  if (name.empty()) return fmt::format("data: {}\n\n", data);
  return fmt::format("event: {}\ndata: {}\n\n", name, data);
}

std::string random_id(std::string_view prefix) {
  std::random_device device;
  return fmt::format("{}{:08x}{:08x}{:08x}", prefix, device(), device(), device());
}

}  // namespace carat::serve
