#include "engine/runtime/generator.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "engine/runtime/loaded_model.h"

namespace carat {
namespace {

constexpr int max_logprobs = 20;

// Where any text will do, a constraint forbids only markers, and few of those are near the top.
constexpr int spare_candidates = 8;

// A miss costs a whole step, so whole rows are requested for at least this many tokens after it.
constexpr int min_full_logits_backoff = 32;

void check_logprobs(std::string_view name, int count) {
  if (count < 0 || count > max_logprobs)
    throw Error(fmt::format("{}: expected 0 to {}, found {}", name, max_logprobs, count));
}

void check_options(const ChatOptions& options, int vocabulary_size) {
  if (options.max_tokens.value_or(0) < 0)
    throw Error(fmt::format("max_tokens: expected 0 or more, found {}", *options.max_tokens));
  if (const int budget = options.thinking_budget.value_or(0); budget < 0)
    throw Error(fmt::format("thinking_budget: expected 0 or more, found {}", budget));
  check_logprobs("logprobs", options.logprobs.value_or(0));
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
      markers_(model.chat_format().markers()),
      sampler_(options.sampling, model.sampling_defaults(), vocabulary_.suppressed()),
      thinking_budget_(options.thinking_budget),
      max_tokens_(options.max_tokens),
      num_logprobs_(options.logprobs),
      draft_length_(options.draft) {
  check_options(options, vocabulary_.size());
  const ChatFormat& format = model.chat_format();
  if (!options.tools.empty() || options.schema ||
      options.tool_use.mode == ToolUse::Mode::required) {
    const int room = model.runner().info().context - static_cast<int>(prompt.size());
    constraint_.emplace(format, prompt, options, std::min(room, max_tokens_.value_or(room)));
    if (!format.ends_in_thought(prompt) && !constrain_text(format.text_so_far(prompt))) {
      throw Error(fmt::format("continue_final_message: the last message is not the start of {}",
                              options.schema ? "a value of the schema" : "a tool call"));
    }
  }
  if (constraint_ || thinking_budget_)
    parser_.emplace(format, ReplyParser::Options::for_chat(format, prompt, options));
  if (is_thinking_over()) sampler_.ban(markers_.channel_begin);

  sequence.set_prompt(prompt, model.find_media(history, prompt));
  last_timestamp_ = std::chrono::steady_clock::now();
  sequence.pages().set_checkpoints(checkpoints_of(sequence.tokens(), markers_.turn_begin));
  if (draft_length_ != 0) drafter = model.make_drafter(sequence);
  statistics_ = {.prompt_tokens = sequence.size(), .cached_tokens = sequence.num_computed()};
}

void Generator::score_prompt(int num_alternatives) {
  check_logprobs("prompt_logprobs", num_alternatives);
  num_prompt_alternatives_ = num_alternatives;
  num_to_score_ = sequence_.size() - 1;
  if (is_scoring_prompt()) sequence_.limit_reuse(0);
}

std::optional<Finish> Generator::finish_reason() const {
  if (is_scoring_prompt()) return {};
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
  if (is_scoring_prompt()) return sequence_.request_chunk_logits(num_scored_);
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
  if (is_scoring_prompt()) {
    score(chunk);
    if (chunk.end() == sequence_.size() && !finish_reason()) sample_one(on_token);
    if (!is_scoring_prompt()) sequence_.free_logits();
    return;
  }
  while (sample_one(on_token) && !finish_reason() && !stop.stop_requested())
    sequence_.commit_accepted();
}

/// Each row of logits scores the token after its own. Only what is scored may come from the prefix
/// cache, as it does after a preemption.
void Generator::score(const Chunk& chunk) {
  const std::size_t row_size = chunk.logits.size() / chunk.num_outputs;
  for (int row = 0; row < chunk.num_outputs && is_scoring_prompt(); ++row) {
    prompt_logprobs_.push_back(logprobs_of(sequence_.tokens()[num_scored_ + 1],
                                           chunk.logits.subspan(row * row_size, row_size),
                                           num_prompt_alternatives_));
    ++num_scored_;
  }
  sequence_.limit_reuse(is_scoring_prompt() ? num_scored_ : std::numeric_limits<int>::max());
  record_time();
}

/// Returns true if the token was the draft's, and the next one can be sampled from its outputs.
bool Generator::sample_one(const OnToken& on_token) {
  const std::optional<Token> token = choose_token();
  if (!token) {
    // The last position is computed again, this time for a whole row of logits.
    last_miss_ = num_generated();
    full_logits_backoff_ = std::max(num_generated() * 3, min_full_logits_backoff);
    sequence_.truncate_and_append(sequence_.size() - 1, sequence_.tokens().last(1));
    return false;
  }

  has_ended_ = vocabulary_.is_end(*token);
  SampledToken sampled = {*token, has_ended_};
  if (num_logprobs_)
    sampled.logprobs = logprobs_of(*token, sequence_.last_logits(), *num_logprobs_);
  const bool was_thinking_over = is_thinking_over();
  follow(*token);
  const bool was_drafted = !sequence_.draft().empty();
  const bool is_accepted = sequence_.append(*token);
  if (was_drafted) drafter->learn(is_accepted);
  if (is_accepted) ++statistics_.accepted_tokens;
  record_time();
  ++statistics_.generated_tokens;

  is_stopped_ = !on_token(sampled);
  if (!is_accepted || has_ended_) return false;
  const bool has_enough_candidates =
      candidates_needed() > 0 && is_thinking_over() == was_thinking_over;
  if (!sequence_.logits().empty() || has_enough_candidates) return true;
  sequence_.truncate_and_append(sequence_.size());  // the draft's outputs are of no use
  return false;
}

/// Moves the constraint and the thinking budget past a token.
void Generator::follow(Token token) {
  if (constraint_) constraint_->accept(token);
  if (!parser_) return;
  parser_->push(token);
  if (const std::string& opening = parser_->unmarked_call(); constraint_ && !opening.empty()) {
    // So far the constraint has taken it for text. From here on it is a call like any other.
    constraint_->accept(markers_.call_begin);
    constrain_text(opening);
  }
  if (is_thinking_over()) sampler_.ban(markers_.channel_begin);
}

/// Moves the constraint past text that it did not see sampled. Returns false if that breaks it.
bool Generator::constrain_text(std::string_view text) {
  return std::ranges::all_of(vocabulary_.encode(text), [&](Token token) {
    const bool is_allowed = constraint_->allows(token);
    if (is_allowed) constraint_->accept(token);
    return is_allowed;
  });
}

/// Once the thinking budget is spent, the thought is closed and no other may be opened.
bool Generator::is_thinking_over() const {
  return thinking_budget_ && parser_->num_thought_tokens() >= *thinking_budget_;
}

/// Returns how many top-k candidates the next token can be sampled from, or 0 for the whole row.
int Generator::candidates_needed() {
  const int needed = num_logprobs_ ? 0 : sampler_.candidates_needed();
  if (needed == 0 || !constraint_) return needed;
  if (last_miss_ == num_generated()) return 0;
  if (constraint_->allows_any_text())
    return std::min(needed + spare_candidates, kernels::max_candidates);
  const bool is_backing_off = num_generated() < last_miss_ + full_logits_backoff_;
  return is_backing_off && !constraint_->allows_most_tokens() ? 0 : kernels::max_candidates;
}

/// Returns nullopt if the constraint allows too few of the candidates to settle the token.
std::optional<Token> Generator::choose_token() {
  if (is_thinking_over() && parser_->is_in_thought()) return markers_.channel_end;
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

Logprobs Generator::logprobs_of(Token chosen, std::span<const float> logits, int num_alternatives) {
  find_best(logits, std::max(num_alternatives, 1), best_);
  const float total = log_sum_exp(logits, best_.front().logit);
  const auto describe = [&](Token token) {
    Logprob entry = {token, {}, logits[token] - total};
    vocabulary_.append_bytes(token, entry.bytes);
    return entry;
  };
  Logprobs logprobs = {describe(chosen), {}};
  for (const auto& best : std::span(best_).first(num_alternatives))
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
