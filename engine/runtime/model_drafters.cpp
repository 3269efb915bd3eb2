#include "engine/runtime/model_drafters.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace carat {
namespace {

// With more answers than this, a step is too full for drafts to repay a whole model's time.
constexpr int max_draft_model_users = 4;
constexpr int max_draft_context = 8192;
constexpr int min_draft_context = 4 * limits::max_draft;
// A step waits for at most one batch of this size, however far behind the draft model is.
constexpr int catch_up_rows = 512;

/// Conversions of one tokenizer differ in how they spell a few unused tokens.
void check_vocabulary(const gguf::File& file, const gguf::File& target) {
  const auto own = file.at("tokenizer.ggml.tokens").as_vector<std::string_view>();
  const auto expected = target.at("tokenizer.ggml.tokens").as_vector<std::string_view>();
  const auto fail = [&](const std::string& found) {
    throw Error(fmt::format("{}: a drafter needs the model's vocabulary of {} tokens, and {}",
                            file.path().string(), expected.size(), found));
  };
  if (own.size() != expected.size()) fail(fmt::format("this has {}", own.size()));
  std::size_t differing = 0;
  for (std::size_t i = 0; i < own.size(); ++i) differing += own[i] != expected[i] ? 1 : 0;
  if (differing > own.size() / 20) fail(fmt::format("{} of these differ", differing));
}

}  // namespace

MtpDrafter::MtpDrafter(SequenceState& sequence, const Weights& weights)
    : sequence_(sequence), weights_(weights), hidden_(sequence.runner().width()) {}

DraftEstimate MtpDrafter::estimate(std::span<const Token> /*tokens*/, int num_sequences) {
  if (sequence_.hidden(sequence_.size() - 2).empty()) return {};
  const StepCosts& costs = sequence_.runner().costs(Pass::assistant);
  return DraftEstimate::of_model(rate_, costs.step_seconds(num_sequences));
}

/// Every draft token stands at the position of the sequence's last, and sees only the KV cache.
Chunk MtpDrafter::next_chunk(int /*max_rows*/) {
  if (sequence_.draft().empty()) apply_final_norm(sequence_.hidden(sequence_.size() - 2));
  return {.tokens = sequence_.tokens_with_draft().last(1),
          .position = sequence_.size() - 1,
          .tables = sequence_.pages().tables(),
          .num_outputs = 1,
          .candidates = {&best_, 1},
          .hidden = hidden_,
          .pass = Pass::assistant,
          .embeddings = hidden_};
}

std::optional<Token> MtpDrafter::next_token(std::span<const Token> /*tokens*/,
                                            const Chunk& /*chunk*/) {
  return best_.token;
}

/// The model's final RMSNorm is fused into its LM head, so its result cannot be read back.
void MtpDrafter::apply_final_norm(std::span<const float> state) {
  const float squares = std::transform_reduce(state.begin(), state.end(), state.begin(), 0.0F);
  const float factor =
      1 / std::sqrt(squares / static_cast<float>(state.size()) + weights_.config.epsilon);
  for (std::size_t i = 0; i < state.size(); ++i)
    hidden_[i] = state[i] * factor * weights_.output_norm[i];
}

/// Keeps a copy of the target's tokens in a sequence of the draft model.
class DraftModel::AnswerDrafter final : public Drafter {
 public:
  AnswerDrafter(DraftModel& model, const SequenceState& target)
      : model_(model), target_(target), own_(model.runner(), /*caches_released_pages=*/true) {}

  ~AnswerDrafter() override { AnswerDrafter::release(); }

  void release() override {
    own_.release();
    if (std::exchange(is_user_, false)) --model_.num_users_;
  }

  DraftEstimate estimate(std::span<const Token> /*tokens*/, int num_sequences) override {
    if (!is_user_ && model_.num_users_ == max_draft_model_users) return {};
    copy_target();
    if (!std::exchange(is_user_, true)) {
      ++model_.num_users_;
      own_.pages().set_checkpoints({own_.size()});
      own_.pages().match_prefix(own_.reusable_tokens());
    }

    const StepCosts& costs = model_.runner().costs(Pass::model);
    DraftEstimate estimate = DraftEstimate::of_model(
        rate_, costs.step_seconds(std::min(num_sequences, max_draft_model_users)));
    // After a draft that was accepted whole, two tokens are pending, which one step takes.
    estimate.catch_up_seconds = std::max(own_.num_pending() - 2, 0) * costs.prefill_row_seconds();
    estimate.trial_share = 0.025;  // reading what it has missed takes about 1% of the time alone
    return estimate;
  }

  Chunk next_chunk(int max_rows) override {
    copy_target();
    own_.request_candidates(1);
    Chunk chunk = own_.next_chunk(max_rows);
    return own_.reserve_pages(chunk, {}) ? chunk : Chunk();  // only from the reserved pages
  }

  std::optional<Token> next_token(std::span<const Token> /*tokens*/, const Chunk& chunk) override {
    if (chunk.size() > 0) own_.advance(chunk);
    if (chunk.num_outputs == 0) return {};
    return chunk.candidates.front().token;
  }

  void learn(bool was_accepted) override { rate_.record(was_accepted); }

 private:
  /// The copy is the target's first token, then all but the `num_dropped_` that follow it. Half the
  /// context is dropped at a time, so that the rest seldom has to be computed again.
  void copy_target() {
    const int context = model_.runner().info().context;
    const int half = context / 2;
    const int excess = std::max(target_.size() + limits::max_draft - context, 0);
    const int num_dropped = (excess + half - 1) / half * half;
    if (std::exchange(num_dropped_, num_dropped) != num_dropped) num_settled_ = 0;

    const std::span<const Token> tokens = target_.tokens_with_draft();
    const int size = static_cast<int>(tokens.size()) - num_dropped;
    // An image's tokens, which are negative, become padding.
    const auto token_at = [&](int i) { return std::max(tokens[i == 0 ? 0 : i + num_dropped], 0); };
    const int max_kept = std::min(own_.size(), size - 1);
    int kept = std::min(num_settled_, max_kept);
    while (kept < max_kept && own_.tokens()[kept] == token_at(kept)) ++kept;
    own_.truncate_and_append(kept);
    while (own_.size() < size) own_.append(token_at(own_.size()));
    num_settled_ = target_.size() - num_dropped;
  }

  DraftModel& model_;
  const SequenceState& target_;
  SequenceState own_;
  bool is_user_ = false;
  int num_dropped_ = 0;
  int num_settled_ = 0;  ///< how many of the copy's tokens are the target's own, and not a draft's
  AcceptanceRate rate_;
};

DraftModel::DraftModel(const gguf::File& file, const gguf::File& target)
    : file_(file), weights_(find_weights(file)) {
  check_vocabulary(file, target);
  if (weights_.config.context < min_draft_context) {
    throw Error(fmt::format("{}: a drafter needs a context of {} tokens, and this has {}",
                            file.path().string(), min_draft_context, weights_.config.context));
  }
}

PlacementOption DraftModel::placement_on(Device device, const Machine& machine) const {
  LoadOptions options;
  options.context = std::min(weights_.config.context, max_draft_context);
  options.batch = catch_up_rows;
  options.gpu_layers = device == Device::cuda ? weights_.config.layer_count() : 0;
  PlacementOption placement = fit(weights_, options, machine);
  // With spare bytes instead, the idle pages of one pool could leave the other too few for them
  // all.
  for (PageBudget::Pool& pool : placement.budget.pools)
    pool.reserved_pages *= max_draft_model_users;
  placement.budget.spare_bytes = 0;
  return placement;
}

std::size_t DraftModel::bytes_on(Device device, const Machine& machine) const {
  const ModelInfo info = placement_on(device, machine).info;
  const MemoryPlan& plan = device == Device::cuda ? info.gpu_memory : info.host_memory;
  return plan.resident + plan.scratch + max_draft_model_users * plan.cache;
}

void DraftModel::load(Device device, const Machine& machine) {
  runner_ = std::make_unique<ModelRunner>(placement_on(device, machine));
}

std::unique_ptr<Drafter> DraftModel::make_drafter(const SequenceState& target) {
  return std::make_unique<AnswerDrafter>(*this, target);
}

}  // namespace carat
