#include "engine/runtime/decoder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/runtime/engine.h"

namespace carat {
namespace {

constexpr int max_logprobs = 20;

// Where any text will do, a constraint forbids only markers, and few of those are ever near the
// top.
constexpr int spare_candidates = 8;

// A miss costs a whole step, so a model that keeps missing pays for one in ever more draws.
constexpr int first_distrust_span = 32;

void check(const CompletionOptions& options, int vocabulary_size) {
  if (options.max_tokens.value_or(0) < 0)
    throw Error(fmt::format("max_tokens: expected 0 or more, found {}", *options.max_tokens));
  if (const int count = options.logprobs.value_or(0); count < 0 || count > max_logprobs)
    throw Error(fmt::format("logprobs: expected 0 to {}, found {}", max_logprobs, count));
  for (const auto& [token, bias] : options.sampling.logit_bias) {
    if (token >= 0 && token < vocabulary_size) continue;
    throw Error(fmt::format("logit_bias: expected a token from 0 to {}, found {}",
                            vocabulary_size - 1, token));
  }
}

/// The logarithm of the softmax's denominator.
float log_total(std::span<const float> logits, float best) {
  constexpr float out_of_reach = 24;  // 262,144 such tokens weigh 1e-5 together
  double total = 0;
  for (const float logit : logits) {
    if (logit > best - out_of_reach) total += std::exp(logit - best);
  }
  return best + static_cast<float>(std::log(total));
}

}  // namespace

Decoder::Decoder(Engine& engine, const CompletionOptions& options)
    : vocabulary_(*engine.vocabulary()),
      sampler_(options.sampling, engine.sampling_defaults(), vocabulary_.suppressed()),
      max_tokens_(options.max_tokens),
      logprobs_(options.logprobs),
      speculation_(engine.make_drafter(), options.draft) {
  check(options, vocabulary_.size());
}

Decoder::Decoder(Engine& engine, std::span<const Token> prompt, const ChatOptions& options)
    : Decoder(engine, {options.sampling, options.max_tokens, {}, options.logprobs, options.draft}) {
  if (options.tools.empty() && !options.schema &&
      options.tool_use.mode != ToolUse::Mode::required) {
    return;
  }
  const int room = engine.runtime().info().context - static_cast<int>(prompt.size());
  constraint_.emplace(engine.chat_format(), prompt, options,
                      std::min(room, max_tokens_.value_or(room)));
}

std::optional<Finish> Decoder::finish(const Stream& stream) const {
  if (ended_) return Finish::end;
  if (generated_ == max_tokens_) return Finish::length;
  if (stream.size() == stream.runtime().info().context) return Finish::context;
  return {};
}

Speculation* Decoder::plan_draft(Stream& stream, int streams) {
  const Room room = stream.runtime().batcher().room();
  const int spare_rows = std::min(room.rows, room.num_outputs) / streams - 1;
  may_draft_ = spare_rows > 0;

  int tokens_left = stream.runtime().info().context - stream.size();
  if (max_tokens_) tokens_left = std::min(tokens_left, *max_tokens_ - generated_);
  const bool drafts =
      speculation_.plan(stream, streams, std::min(spare_rows, tokens_left - 1), generated_);
  return drafts ? &speculation_ : nullptr;
}

bool Decoder::ask(Stream& stream) {
  const int candidates = candidates_needed();
  if (candidates == 0) {
    stream.want_logits(1);
  } else {
    // Further on in a draft, a constraint may need more.
    const bool takes_most = constraint_ && !stream.draft().empty();
    stream.want_candidates(takes_most ? kernels::max_candidates : candidates);
  }
  if (may_draft_ && speculation_.reads_hidden()) stream.want_hidden();
  return candidates == 0;
}

int Decoder::candidates_needed() {
  const int needed = logprobs_ ? 0 : sampler_.candidates_needed();
  if (needed == 0 || !constraint_) return needed;
  if (missed_at_ == generated_) return 0;
  if (constraint_->allows_any_text())
    return std::min(needed + spare_candidates, kernels::max_candidates);
  const bool is_distrusted = generated_ < missed_at_ + distrust_span_;
  return is_distrusted && !constraint_->is_roomy() ? 0 : kernels::max_candidates;
}

std::optional<Draw> Decoder::draw(Stream& stream) {
  stream.catch_up();
  const std::optional<Token> token = choose(stream);
  if (!token) {
    missed_at_ = generated_;
    distrust_span_ = std::max(generated_ * 3, first_distrust_span);
    stream.splice(stream.size() - 1, stream.tokens().last(1));
    return {};
  }

  ended_ = vocabulary_.is_end(*token);
  Draw draw = {*token, ended_};
  if (logprobs_) draw.logprobs = score(stream.last_logits(), *token);
  if (constraint_) constraint_->accept(*token);
  if (!stream.draft().empty()) speculation_.learn(stream.draft().front() == *token);
  stream.append(*token);
  ++generated_;
  if (stream.is_ahead() && !ended_ && !can_draw_ahead(stream)) stream.splice(stream.size());
  return draw;
}

bool Decoder::can_draw_ahead(const Stream& stream) {
  return !stream.logits().empty() || candidates_needed() > 0;
}

std::optional<Token> Decoder::choose(const Stream& stream) {
  const std::span<const float> logits = stream.last_logits();
  if (const std::size_t needed = candidates_needed(); needed > 0) {
    std::span<const kernels::TokenLogit> best = stream.last_candidates();
    if (best.empty()) {
      find_best(logits, needed, best_);
      best = best_;
    }
    best = best.first(std::min(needed, best.size()));
    return constraint_ ? choose_allowed(best, stream) : sampler_.draw(best, stream.tokens());
  }

  if (!constraint_) return sampler_.draw(logits, stream.tokens());
  // Listing the allowed tokens is quick only where they are few.
  if (constraint_->is_roomy()) {
    find_best(logits, kernels::max_candidates, best_);
    if (const std::optional<Token> token = choose_allowed(best_, stream)) return token;
  }
  return sampler_.draw_among(logits, constraint_->allowed(), stream.tokens());
}

std::optional<Token> Decoder::choose_allowed(std::span<const kernels::TokenLogit> best,
                                             const Stream& stream) {
  const auto allows = [this](Token token) { return constraint_->allows(token); };
  return sampler_.try_draw(best, allows, stream.tokens());
}

Logprobs Decoder::score(std::span<const float> logits, Token chosen) {
  const int count = logprobs_.value_or(0);
  find_best(logits, std::max(count, 1), best_);
  const float total = log_total(logits, best_.front().logit);
  const auto describe = [&](Token token) {
    Logprob entry = {token, {}, logits[token] - total};
    vocabulary_.append_bytes(token, entry.bytes);
    return entry;
  };
  Logprobs scores = {describe(chosen), {}};
  for (const auto& best : std::span(best_).first(count))
    scores.best.push_back(describe(best.token));
  return scores;
}

void Stopwatch::lap(bool is_prompt, Statistics& statistics) {
  const Clock::time_point start = std::exchange(start_, Clock::now());
  (is_prompt ? statistics.prompt_seconds : statistics.generation_seconds) +=
      std::chrono::duration<double>(start_ - start).count();
}

void adopt_prompt(Stream& stream, std::span<const Token> prompt, MediaSpans images) {
  if (prompt.empty()) throw Error("the prompt is empty: it needs at least the BOS token");
  stream.check_splice(0, prompt);
  const std::vector<Token> tokens = images.marked(prompt);
  const std::span<const Token> reusable = std::span(tokens).first(tokens.size() - 1);
  const auto common = std::ranges::mismatch(reusable, stream.tokens()).in1 - reusable.begin();
  stream.splice(static_cast<int>(common), std::span(tokens).subspan(common));
  stream.images() = std::move(images);
}

Generation generate(Stream& stream, Decoder& decoder,
                    const std::function<bool(const Draw&)>& on_draw, const Control& control,
                    const decltype(GenerateOptions::on_draft)& on_draft) {
  stream.pin();
  Stopwatch stopwatch;
  Statistics statistics = {.prompt_tokens = stream.size(), .cached_tokens = stream.computed()};
  const Control without_progress = {.stop = control.stop};
  const auto compute = [&](bool is_first) {
    const int streams = stream.runtime().batcher().costs(Pass::model).streams();
    if (Speculation* speculation = decoder.plan_draft(stream, streams)) {
      Speculation::write({&speculation, 1});
      if (on_draft) on_draft(stream.tokens(), stream.draft());
      if (on_draft) stream.check_splice(stream.size(), stream.draft());
    }
    decoder.ask(stream);
    return stream.compute(is_first ? control : without_progress);
  };
  const auto step = [&]() -> std::optional<Finish> {
    if (const std::optional<Finish> finish = decoder.finish(stream)) return finish;
    const bool is_first = decoder.generated() == 0;
    const bool computed = stream.is_ahead() ? !control.stop.stop_requested() : compute(is_first);
    const std::optional<Draw> draw = computed ? decoder.draw(stream) : std::nullopt;
    stopwatch.lap(is_first, statistics);
    if (!computed || (draw && !on_draw(*draw))) return Finish::stopped;
    return {};
  };

  std::optional<Finish> finish;
  while (!finish) finish = step();
  statistics.generated_tokens = decoder.generated();
  decoder.report(statistics);
  return {*finish, statistics};
}

}  // namespace carat
