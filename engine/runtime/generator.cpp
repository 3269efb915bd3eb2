#include "engine/runtime/generator.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/runtime/loaded_model.h"

namespace carat {
namespace {

constexpr int max_logprobs = 20;

// Where any text will do, a constraint forbids only markers, and few of those are near the top.
constexpr int spare_candidates = 8;

// A miss costs a whole step, so the candidates are distrusted for longer after each one.
constexpr int first_distrust_span = 32;

void check_options(const ChatOptions& options, int vocabulary_size) {
  if (options.max_tokens.value_or(0) < 0)
    throw Error(fmt::format("max_tokens: expected 0 or more, found {}", *options.max_tokens));
  if (const int count = options.logprobs.value_or(0); count < 0 || count > max_logprobs)
    throw Error(fmt::format("logprobs: expected 0 to {}, found {}", max_logprobs, count));
  if (const int length = options.draft.value_or(0); length < 0 || length > limits::max_draft)
    throw Error(fmt::format("draft: expected 0 to {}, found {}", limits::max_draft, length));
  for (const auto& [token, bias] : options.sampling.logit_bias) {
    if (token >= 0 && token < vocabulary_size) continue;
    throw Error(fmt::format("logit_bias: expected a token from 0 to {}, found {}",
                            vocabulary_size - 1, token));
  }
}

/// Returns where later prompts are likely to branch off this one: after its first turn, which is
/// often a system prompt that many share; at its last three turns, as the last message is edited or
/// thoughts are dropped; and at its end.
std::vector<int> checkpoints_of(std::span<const Token> prompt, Token turn_begin) {
  constexpr std::ptrdiff_t recent_turns = 3;
  std::vector<int> positions;
  for (int position = 0; position < std::ssize(prompt); ++position) {
    if (prompt[position] == turn_begin) positions.push_back(position);
  }
  if (std::ssize(positions) > 2 + recent_turns)
    positions.erase(positions.begin() + 2, positions.end() - recent_turns);
  positions.push_back(static_cast<int>(prompt.size()));
  return positions;
}

float log_sum_exp(std::span<const float> logits, float max) {
  constexpr float negligible_gap = 24;  // 262,144 tokens so far below the best weigh 1e-5 together
  double total = 0;
  for (const float logit : logits) {
    if (logit > max - negligible_gap) total += std::exp(logit - max);
  }
  return max + static_cast<float>(std::log(total));
}

}  // namespace

Generator::Generator(LoadedModel& model, SequenceState& sequence, std::span<const Token> prompt,
                     const ChatOptions& options, std::span<const Message> history)
    : sequence_(sequence),
      vocabulary_(*model.vocabulary()),
      sampler_(options.sampling, model.sampling_defaults(), vocabulary_.suppressed()),
      max_tokens_(options.max_tokens),
      num_logprobs_(options.logprobs),
      draft_length_(options.draft) {
  check_options(options, vocabulary_.size());
  if (!options.tools.empty() || options.schema ||
      options.tool_use.mode == ToolUse::Mode::required) {
    const int room = model.runner().info().context - static_cast<int>(prompt.size());
    constraint_.emplace(model.chat_format(), prompt, options,
                        std::min(room, max_tokens_.value_or(room)));
  }

  sequence.set_prompt(prompt, model.find_media(history, prompt));
  last_timestamp_ = std::chrono::steady_clock::now();
  sequence.pages().set_checkpoints(
      checkpoints_of(sequence.tokens(), model.chat_format().markers().turn_begin));
  if (draft_length_ != 0) drafter = model.make_drafter(sequence);
  statistics_ = {.prompt_tokens = sequence.size(), .cached_tokens = sequence.num_computed()};
}

std::optional<Finish> Generator::finish_reason() const {
  if (is_stopped_) return Finish::stopped;
  if (has_ended_) return Finish::end;
  if (num_generated() == max_tokens_) return Finish::length;
  if (sequence_.size() == sequence_.runner().info().context) return Finish::context;
  return {};
}

int Generator::plan_draft(int num_sequences) {
  const ModelRunner& runner = sequence_.runner();
  const BatchBudget budget = runner.batch_budget();
  const int spare_rows = std::min(budget.rows, budget.num_outputs) / num_sequences - 1;
  may_draft_ = spare_rows > 0;

  int tokens_left = runner.info().context - sequence_.size();
  if (max_tokens_) tokens_left = std::min(tokens_left, *max_tokens_ - num_generated());
  const int max_length =
      std::min({spare_rows, tokens_left - 1, draft_length_.value_or(limits::max_draft)});
  // The prompt's last token goes without a draft, which would change how its batch is rounded.
  if (!drafter || max_length <= 0 || num_generated() == 0 || sequence_.num_pending() != 1) return 0;

  DraftEstimate estimate = drafter->estimate(sequence_.tokens(), num_sequences);
  estimate.max_length = std::min(estimate.max_length, max_length);
  if (draft_length_) return estimate.max_length;
  return drafter->choose_length(estimate, runner.costs(Pass::model), num_sequences,
                                num_generated());
}

bool Generator::extend_draft(const Chunk& chunk) {
  const std::optional<Token> token = drafter->next_token(sequence_.tokens_with_draft(), chunk);
  if (!token) return false;
  sequence_.extend_draft(*token);
  ++statistics_.drafted_tokens;
  return true;
}

void Generator::request_outputs() {
  if (const int count = candidates_needed(); count == 0) {
    sequence_.request_logits(1);
  } else {
    // Further on in a draft, a constraint may need more candidates than it does now.
    const bool may_need_more = constraint_ && !sequence_.draft().empty();
    sequence_.request_candidates(may_need_more ? kernels::max_candidates : count);
  }
  if (may_draft_ && drafter && drafter->reads_hidden()) sequence_.request_hidden();
}

void Generator::sample(const Chunk& chunk, const OnToken& on_token, const std::stop_token& stop) {
  if (num_generated() == 0) {
    // What was computed before a preemption does not count as cached when it is found again.
    statistics_.cached_tokens =
        std::max(statistics_.cached_tokens, chunk.position - num_prefilled_);
    num_prefilled_ += chunk.size();
    record_time();
  }
  if (chunk.num_outputs == 0) return;
  while (sample_one(on_token) && !finish_reason() && !stop.stop_requested())
    sequence_.commit_accepted();
}

/// Returns true if the token was the draft's, and the next one can be sampled from its outputs.
bool Generator::sample_one(const OnToken& on_token) {
  const std::optional<Token> token = choose_token();
  if (!token) {
    // The last position is computed again, this time for a whole row of logits.
    last_miss_ = num_generated();
    full_logits_backoff_ = std::max(num_generated() * 3, first_distrust_span);
    sequence_.truncate_and_append(sequence_.size() - 1, sequence_.tokens().last(1));
    return false;
  }

  has_ended_ = vocabulary_.is_end(*token);
  SampledToken sampled = {*token, has_ended_};
  if (num_logprobs_) sampled.logprobs = logprobs_of(*token);
  if (constraint_) constraint_->accept(*token);
  const bool was_drafted = !sequence_.draft().empty();
  const bool is_accepted = sequence_.append(*token);
  if (was_drafted) drafter->learn(is_accepted);
  if (is_accepted) ++statistics_.accepted_tokens;
  record_time();
  ++statistics_.generated_tokens;

  is_stopped_ = !on_token(sampled);
  if (!is_accepted || has_ended_) return false;
  if (!sequence_.logits().empty() || candidates_needed() > 0) return true;
  sequence_.truncate_and_append(sequence_.size());  // the draft has candidates, but rows are needed
  return false;
}

/// Returns how many top-k candidates the next token can be sampled from, or 0 for the whole row.
int Generator::candidates_needed() {
  const int needed = num_logprobs_ ? 0 : sampler_.candidates_needed();
  if (needed == 0 || !constraint_) return needed;
  if (last_miss_ == num_generated()) return 0;
  if (constraint_->allows_any_text())
    return std::min(needed + spare_candidates, kernels::max_candidates);
  const bool is_distrusted = num_generated() < last_miss_ + full_logits_backoff_;
  return is_distrusted && !constraint_->allows_most_tokens() ? 0 : kernels::max_candidates;
}

/// Returns nullopt if the constraint allows too few of the candidates to settle the token.
std::optional<Token> Generator::choose_token() {
  const std::span<const float> logits = sequence_.last_logits();
  if (const std::size_t needed = candidates_needed(); needed > 0) {
    std::span<const kernels::TokenLogit> best = sequence_.last_candidates();
    if (best.empty()) {
      find_best(logits, needed, best_);
      best = best_;
    }
    best = best.first(std::min(needed, best.size()));
    return constraint_ ? choose_allowed(best) : sampler_.draw(best, sequence_.tokens());
  }

  if (!constraint_) return sampler_.draw(logits, sequence_.tokens());
  // Listing the allowed tokens is quick only where they are few.
  if (constraint_->allows_most_tokens()) {
    find_best(logits, kernels::max_candidates, best_);
    if (const std::optional<Token> token = choose_allowed(best_)) return token;
  }
  return sampler_.draw_among(logits, constraint_->allowed(), sequence_.tokens());
}

std::optional<Token> Generator::choose_allowed(std::span<const kernels::TokenLogit> best) {
  const auto allows = [this](Token token) { return constraint_->allows(token); };
  return sampler_.try_draw(best, allows, sequence_.tokens());
}

Logprobs Generator::logprobs_of(Token chosen) {
  const std::span<const float> logits = sequence_.last_logits();
  const int count = num_logprobs_.value_or(0);
  find_best(logits, std::max(count, 1), best_);
  const float total = log_sum_exp(logits, best_.front().logit);
  const auto describe = [&](Token token) {
    Logprob entry = {token, {}, logits[token] - total};
    vocabulary_.append_bytes(token, entry.bytes);
    return entry;
  };
  Logprobs logprobs = {describe(chosen), {}};
  for (const auto& best : std::span(best_).first(count))
    logprobs.best.push_back(describe(best.token));
  return logprobs;
}

/// Adds the time since the last call to the prompt's or, after the first token, to generation's.
void Generator::record_time() {
  const auto before = std::exchange(last_timestamp_, std::chrono::steady_clock::now());
  (num_generated() == 0 ? statistics_.prompt_seconds : statistics_.generation_seconds) +=
      std::chrono::duration<double>(last_timestamp_ - before).count();
}

}  // namespace carat
