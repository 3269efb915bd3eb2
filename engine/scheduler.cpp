#include "carat/scheduler.h"

#include <algorithm>
#include <utility>

#include "engine/runtime/scheduler_thread.h"

namespace carat {

struct Request::State {
  /// `make_builder` returns a new ReplyBuilder. The caller's thread turns tokens into text with
  /// one. If there are stop strings, the Scheduler's thread has another, so that generation ends
  /// right at them.
  template <typename MakeBuilder>
  State(std::shared_ptr<SchedulerThread> thread, std::span<const Token> prompt,
        const ChatOptions& options, std::span<const Message> history,
        const MakeBuilder& make_builder, std::optional<int> prompt_logprobs = {})
      : scheduler(std::move(thread)),
        builder(make_builder()),
        queued(std::make_shared<QueuedRequest>(
            scheduler->model(), prompt, options, history,
            options.stop.empty() ? std::nullopt : std::optional(make_builder()))) {
    if (prompt_logprobs) queued->generator.score_prompt(*prompt_logprobs);
    report.statistics = queued->generator.statistics();
    scheduler->submit(queued);
  }
  ~State() { queued->cancel.request_stop(); }

  Finish deliver(const Chat::OnDelta& on_delta, const Control& control);

  std::shared_ptr<SchedulerThread> scheduler;
  ReplyBuilder builder;
  std::shared_ptr<QueuedRequest> queued;
  RequestReport report;
  int num_delivered = 0;  ///< tokens; more may have been generated
};

Finish Request::State::deliver(const Chat::OnDelta& on_delta, const Control& control) {
  while (scheduler->await(*queued, report, control.stop)) {
    const Statistics& counts = report.statistics;
    if (control.on_progress && num_delivered == 0 && report.num_computed > 0) {
      const int done = std::min(report.num_computed, counts.prompt_tokens);
      control.on_progress(std::max(done - counts.cached_tokens, 0),
                          counts.prompt_tokens - counts.cached_tokens);
    }
    for (const SampledToken& token : report.tokens) {
      if (control.stop.stop_requested()) return Finish::stopped;
      ++num_delivered;
      if (!builder.push(token, on_delta)) return Finish::stopped;
    }
    if (report.failure) std::rethrow_exception(report.failure);
    if (report.finish) return *report.finish;
  }
  return Finish::stopped;
}

Request::Request(std::unique_ptr<State> state) : state_(std::move(state)) {}
Request::Request(Request&& other) noexcept = default;
Request& Request::operator=(Request&& other) noexcept = default;
Request::~Request() = default;

Reply Request::wait(const Chat::OnDelta& on_delta, const Control& control) {
  const std::unique_ptr<State> state = std::move(state_);
  if (!state) throw Error("the request has been waited for already");
  Generation generation = {state->deliver(on_delta, control), state->report.statistics};
  generation.statistics.generated_tokens = state->num_delivered;
  Reply reply = std::move(state->builder).finish(generation, on_delta);
  if (state->report.finish || state->num_delivered > 0)
    reply.prompt_logprobs = state->queued->generator.take_prompt_logprobs();
  return reply;
}

Scheduler::Scheduler(const Model& model, const SchedulerOptions& options)
    : thread_(SchedulerThread::start(model.loaded_, options)) {}

Request Scheduler::chat(std::span<const Message> history, const ChatOptions& options) const {
  const ChatFormat& format = thread_->model().chat_format();
  // ContextFull tells how long a prompt is, but a million tokens are enough to count.
  const int max_counted = std::max(thread_->model().runner().info().context, 1 << 20);
  const std::vector<Token> prompt = format.prompt(history, options, max_counted);
  const auto make_builder = [&] { return ReplyBuilder(format, prompt, options); };
  return Request(std::make_unique<Request::State>(thread_, prompt, options, history, make_builder));
}

Request Scheduler::complete(std::span<const Token> prompt, const CompletionOptions& options) const {
  const ChatOptions same = {.sampling = options.sampling,
                            .max_tokens = options.max_tokens,
                            .stop = options.stop,
                            .logprobs = options.logprobs,
                            .draft = options.draft};
  const auto make_builder = [&] { return ReplyBuilder(thread_->model().chat_format(), same.stop); };
  return Request(std::make_unique<Request::State>(thread_, prompt, same, std::span<const Message>(),
                                                  make_builder, options.prompt_logprobs));
}

SchedulerStatus Scheduler::status() const { return thread_->status(); }

}  // namespace carat
