#include "engine/sampling/speculative/draft_model.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace carat {
namespace {

// With more streams than this, a step is too full for drafts to repay a whole model's time.
constexpr int sequences = 4;
constexpr int longest_context = 8192;
constexpr int shortest_context = 4 * max_draft;
// A step waits for one such batch at most, however far behind the drafter is.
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

/// What the drafter sees of a stream: its first token, then all but the `dropped` that follow.
class View {
 public:
  /// Half the context goes at a time, so that it is seldom computed again.
  View(const Stream& stream, int context) : tokens_(stream.with_draft()) {
    const int excess = std::max(stream.size() + max_draft - context, 0);
    const int half = context / 2;
    dropped = (excess + half - 1) / half * half;
  }

  int size() const { return static_cast<int>(tokens_.size()) - dropped; }

  /// An image becomes padding.
  Token operator[](int i) const { return std::max(tokens_[i == 0 ? 0 : i + dropped], 0); }

  /// How many of `own` agree with all but its last token, given that the first `known` do.
  int shared_with(std::span<const Token> own, int known = 0) const {
    const int end = std::min(static_cast<int>(own.size()), size() - 1);
    int count = std::min(known, end);
    while (count < end && own[count] == (*this)[count]) ++count;
    return count;
  }

  int dropped;

 private:
  std::span<const Token> tokens_;
};

}  // namespace

class DraftModel::Borrower final : public Drafter {
 public:
  explicit Borrower(DraftModel& model) : model_(model), runtime_(*model.runtime_) {}
  ~Borrower() override {
    const std::scoped_lock lock(model_.mutex_);
    if (own_) model_.idle_.push_back(std::move(own_));
  }

  DraftEstimate look(Stream& stream, int streams) override {
    if (!own_ && !borrow(stream)) return {};
    mirror(stream);
    const StepCosts costs = runtime_.batcher().costs(Pass::model);
    DraftEstimate prospect =
        DraftEstimate::of_model(odds_, costs.step_seconds(std::min(streams, sequences)));
    // After a draft that was all right it lacks two tokens, which one step takes.
    prospect.backlog_seconds = std::max(own_->lacking() - 2, 0) * costs.prompt_row_seconds();
    prospect.trial_share = 0.025;  // reading what it has missed takes about 1% of the time alone
    return prospect;
  }

  Batcher* batcher() override { return &runtime_.batcher(); }

  Chunk ask(Stream& stream, Room room) override {
    mirror(stream);
    own_->want_candidates(1);
    return own_->next_chunk(room);
  }

  std::optional<Token> answer(Stream& /*stream*/, const Chunk& chunk) override {
    own_->advance(chunk);
    if (chunk.num_outputs == 0) return {};
    return chunk.candidates.front().token;
  }

  void learn(bool was_right) override { odds_.record(was_right); }

 private:
  /// Takes the sequence that holds most of the text, unless much more would be lost with it.
  bool borrow(const Stream& stream) {
    const View view(stream, runtime_.info().context);
    const std::scoped_lock lock(model_.mutex_);
    if (model_.idle_.empty()) return false;
    const auto best = std::ranges::max_element(model_.idle_, {}, [&](const auto& idle) {
      const int shared = view.shared_with(idle->tokens());
      return 4 * shared >= idle->size() ? shared : 0;
    });
    own_ = std::move(*best);
    model_.idle_.erase(best);
    mirror(stream);
    own_->pin();
    return true;
  }

  void mirror(const Stream& stream) {
    const View view(stream, runtime_.info().context);
    if (std::exchange(dropped_, view.dropped) != view.dropped) settled_ = 0;
    own_->splice(view.shared_with(own_->tokens(), settled_));
    while (own_->size() < view.size()) own_->append(view[own_->size()]);
    settled_ = stream.size() - view.dropped;
  }

  DraftModel& model_;
  Runtime& runtime_;
  std::unique_ptr<Stream> own_;
  int dropped_ = 0;
  int settled_ = 0;  ///< how many of its tokens are the stream's own, and not guesses
  AcceptanceRate odds_;
};

DraftModel::DraftModel(const gguf::File& file, const gguf::File& target)
    : file_(file), weights_(find_weights(file)) {
  check_vocabulary(file, target);
  if (weights_.shape.context < shortest_context) {
    throw Error(fmt::format("{}: a drafter needs a context of {} tokens, and this has {}",
                            file.path().string(), shortest_context, weights_.shape.context));
  }
}

Placement DraftModel::placement_on(Device device, const Machine& machine) const {
  LoadOptions options;
  options.context = std::min(weights_.shape.context, longest_context);
  options.batch = catch_up_rows;
  options.gpu_layers = device == Device::cuda ? weights_.shape.layer_count() : 0;
  Placement placement = fit(weights_, options, machine);
  placement.budget.spare_bytes = (sequences - 1) * placement.budget.promised_bytes();
  return placement;
}

std::size_t DraftModel::bytes_on(Device device, const Machine& machine) const {
  const ModelInfo info = placement_on(device, machine).info;
  const MemoryPlan& plan = device == Device::cuda ? info.gpu_memory : info.host_memory;
  return plan.resident + plan.scratch + sequences * plan.cache;
}

void DraftModel::load(Device device, const Machine& machine) {
  idle_.clear();
  runtime_ = std::make_unique<Runtime>(placement_on(device, machine));
  for (int i = 0; i < sequences; ++i) idle_.push_back(std::make_unique<Stream>(*runtime_));
}

std::unique_ptr<Drafter> DraftModel::make_drafter() { return std::make_unique<Borrower>(*this); }

}  // namespace carat
