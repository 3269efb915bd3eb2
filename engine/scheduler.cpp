#include "carat/scheduler.h"

#include <algorithm>
#include <utility>

#include "engine/runtime/engine.h"
#include "engine/runtime/worker.h"

namespace carat {
namespace {

/// Where later prompts are likely to depart from this one: after its first turn, which is often a
/// system prompt that many share; at its last three turns, as the last message is edited or
/// thoughts are dropped; and at its end. The last anchor is for wherever the job gets to.
std::vector<int> anchors_of(std::span<const Token> prompt, Token turn_begin) {
  constexpr std::ptrdiff_t recent_turns = 3;
  std::vector<int> anchors;
  for (int position = 0; position < std::ssize(prompt); ++position) {
    if (prompt[position] == turn_begin) anchors.push_back(position);
  }
  if (std::ssize(anchors) > 2 + recent_turns)
    anchors.erase(anchors.begin() + 2, anchors.end() - recent_turns);
  anchors.insert(anchors.end(), 2, static_cast<int>(prompt.size()));
  return anchors;
}

}  // namespace

struct Scheduler::State {
  State(std::shared_ptr<Engine> shared, const SchedulerOptions& options)
      : engine(std::move(shared)), worker(engine->runtime(), options) {}

  std::shared_ptr<Engine> engine;
  Worker worker;
};

struct Request::State {
  State(std::shared_ptr<Scheduler::State> owner, std::span<const Token> prompt, MediaSpans images,
        Decoder&& decoder, ReplyBuilder&& own_builder)
      : scheduler(std::move(owner)),
        job(std::make_shared<Job>(scheduler->engine->runtime(), std::move(decoder))),
        builder(std::move(own_builder)) {
    adopt_prompt(job->stream, prompt, std::move(images));
    job->anchors = anchors_of(prompt, scheduler->engine->chat_format().markers().turn_begin);
    report.statistics.prompt_tokens = job->stream.size();
    job->report = report;
    scheduler->worker.submit(job);
  }
  ~State() { job->cancel.request_stop(); }

  Finish follow(const Chat::OnDelta& on_delta, const Control& control);

  std::shared_ptr<Scheduler::State> scheduler;
  std::shared_ptr<Job> job;
  ReplyBuilder builder;
  Report report;
  int delivered = 0;  ///< tokens; the job may have run further
};

Finish Request::State::follow(const Chat::OnDelta& on_delta, const Control& control) {
  while (scheduler->worker.await(*job, report, control.stop)) {
    const Statistics& counts = report.statistics;
    if (control.on_progress && delivered == 0 && report.computed > 0) {
      control.on_progress(std::min(report.computed, counts.prompt_tokens) - counts.cached_tokens,
                          counts.prompt_tokens - counts.cached_tokens);
    }
    for (const Draw& draw : report.draws) {
      if (control.stop.stop_requested()) return Finish::stopped;
      ++delivered;
      if (!builder.push(draw, on_delta)) return Finish::stopped;
    }
    report.draws.clear();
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
  Generation generation = {state->follow(on_delta, control), state->report.statistics};
  generation.statistics.generated_tokens = state->delivered;
  return std::move(state->builder).finish(generation, on_delta);
}

Scheduler::Scheduler(const Model& model, const SchedulerOptions& options)
    : state_(std::make_shared<State>(model.engine_, options)) {}

Request Scheduler::chat(std::span<const Message> history, const ChatOptions& options) const {
  Engine& engine = *state_->engine;
  const std::vector<Token> prompt = engine.chat_format().prompt(history, options);
  return Request(std::make_unique<Request::State>(
      state_, prompt, engine.find_images(history, prompt), Decoder(engine, prompt, options),
      ReplyBuilder(engine.chat_format(), prompt, options)));
}

Request Scheduler::complete(std::span<const Token> prompt, const CompletionOptions& options) const {
  Engine& engine = *state_->engine;
  return Request(
      std::make_unique<Request::State>(state_, prompt, MediaSpans(), Decoder(engine, options),
                                       ReplyBuilder(engine.chat_format(), options.stop)));
}

SchedulerStatus Scheduler::status() const { return state_->worker.status(); }

}  // namespace carat
