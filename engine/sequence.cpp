#include "carat/sequence.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "engine/runtime/saved_session.h"

namespace carat {
namespace {

constexpr int top_count = 64;

}  // namespace

struct Sequence::State {
  // Released pages are not cached, so a new run of the same prompt repeats the first exactly.
  explicit State(std::shared_ptr<LoadedModel> loaded)
      : model(std::move(loaded)), sequence(model->runner(), /*caches_released_pages=*/false) {}

  static void check(std::span<const Feed> feeds);
  void begin_feed(const Feed& feed, int feed_size);
  void end_feed(bool has_finished);

  std::shared_ptr<LoadedModel> model;
  SequenceState sequence;
  bool has_outputs = false;  ///< whether the sequence's outputs are those of a finished feed
  std::vector<ScoredToken> top;

  // These are kept, so that a feed allocates nothing.
  int size_before_feed = 0;
  Job job;
  std::vector<Job*> jobs_fed_together;
};

void Sequence::State::check(std::span<const Feed> feeds) {
  for (auto feed = feeds.begin(); feed != feeds.end(); ++feed) {
    if (feed->sequence == nullptr) throw Error("feed_together: a feed has no sequence");
    const State& state = *feed->sequence->state_;
    if (state.model != feeds.front().sequence->state_->model)
      throw Error("feed_together: the sequences belong to different models");
    if (std::ranges::find(feeds.begin(), feed, feed->sequence, &Feed::sequence) != feed)
      throw Error("feed_together: a sequence is given twice");
    state.sequence.check_tokens(state.sequence.size(), feed->tokens);
  }
}

void Sequence::State::begin_feed(const Feed& feed, int feed_size) {
  job = {.sequence = &sequence, .feed_size = feed_size};
  sequence.truncate_and_append(sequence.size(), feed.tokens);
  if (feed.tokens.empty()) return;
  if (feed.logits == Logits::last) sequence.request_logits(1);
  if (feed.logits == Logits::all) sequence.request_logits(static_cast<int>(feed.tokens.size()));
  if (feed.logits == Logits::top) sequence.request_candidates(top_count);
}

void Sequence::State::end_feed(bool has_finished) {
  if (!has_finished)
    sequence.truncate_and_append(std::max(size_before_feed, sequence.num_computed()));
  has_outputs = has_finished;
  top.clear();
  for (const kernels::TokenLogit& best : sequence.candidates())
    top.push_back({best.token, best.logit});
}

Sequence::Sequence(const Model& model) : state_(std::make_unique<State>(model.loaded_)) {}

Sequence::Sequence(const Sequence& other) : state_(std::make_unique<State>(other.state_->model)) {
  state_->sequence.share(other.state_->sequence);
  state_->has_outputs = other.state_->has_outputs;
  state_->top = other.state_->top;
}

Sequence& Sequence::operator=(const Sequence& other) { return *this = Sequence(other); }
Sequence::Sequence(Sequence&& other) noexcept = default;
Sequence& Sequence::operator=(Sequence&& other) noexcept = default;
Sequence::~Sequence() = default;

bool Sequence::feed(std::span<const Token> tokens, Logits logits, const Control& control) {
  const Feed only = {this, tokens, logits};
  return feed_together({&only, 1}, control);
}

bool Sequence::feed_together(std::span<const Feed> feeds, const Control& control) {
  if (feeds.empty()) return true;
  State::check(feeds);

  State& first = *feeds.front().sequence->state_;
  first.jobs_fed_together.clear();
  int feed_size = 0;
  for (const Feed& feed : feeds) {
    State& state = *feed.sequence->state_;
    state.size_before_feed = state.sequence.size();
    feed_size += state.sequence.num_pending() + static_cast<int>(feed.tokens.size());
    first.jobs_fed_together.push_back(&state.job);
  }

  bool has_finished = false;
  try {
    for (const Feed& feed : feeds) feed.sequence->state_->begin_feed(feed, feed_size);
    has_finished = first.model->loop().run(first.jobs_fed_together, control);
  } catch (...) {
    for (const Feed& feed : feeds) {
      State& state = *feed.sequence->state_;
      state.sequence.truncate_and_append(state.size_before_feed);
    }
    throw;
  }

  for (const Feed& feed : feeds) feed.sequence->state_->end_feed(has_finished);
  return has_finished;
}

std::span<const float> Sequence::logits() const {
  return state_->has_outputs ? state_->sequence.logits() : std::span<const float>();
}

std::span<const ScoredToken> Sequence::top() const {
  const std::size_t count = state_->has_outputs ? state_->sequence.candidates().size() : 0;
  return std::span(state_->top).first(count);
}

Generation Sequence::generate(std::span<const Token> prompt, const GenerateOptions& options,
                              const std::function<bool(Token)>& on_token, const Control& control) {
  Generator generator(
      *state_->model, state_->sequence, prompt,
      {.sampling = options.sampling, .max_tokens = options.max_tokens, .draft = options.draft});
  state_->has_outputs = false;
  const auto on_sampled = [&](const SampledToken& sampled) {
    return sampled.is_end || !on_token || on_token(sampled.token);
  };
  Job job = {&state_->sequence, &generator, on_sampled};
  if (options.on_draft) job.on_draft = std::cref(options.on_draft);
  return state_->model->loop().generate(std::move(job), control);
}

void Sequence::rewind(int size) {
  SequenceState& sequence = state_->sequence;
  if (size < 0 || size > sequence.size()) {
    throw Error(
        fmt::format("rewind: expected a size from 0 to {}, found {}", sequence.size(), size));
  }
  sequence.truncate_and_append(size);
}

std::span<const Token> Sequence::tokens() const { return state_->sequence.tokens(); }

void Sequence::save(const std::filesystem::path& path) const {
  SequenceState& sequence = state_->sequence;
  save_session(*state_->model, path, SessionKind::sequence, std::as_bytes(tokens()), sequence,
               sequence.size());
}

void Sequence::load(const std::filesystem::path& path) {
  SessionReader file(path, SessionKind::sequence);
  const std::string& bytes = file.history();
  if (bytes.size() % sizeof(Token) != 0)
    throw Error(fmt::format("{}: the history is damaged: it ends within a token", path.string()));
  std::vector<Token> saved(bytes.size() / sizeof(Token));
  std::ranges::copy(bytes, reinterpret_cast<char*>(saved.data()));
  SequenceState& sequence = state_->sequence;
  sequence.check_tokens(0, saved);

  state_->has_outputs = false;
  restore_cache(*state_->model, file, sequence, [&](std::vector<Token> cached) {
    if (std::ranges::mismatch(cached, saved).in1 == cached.end()) return cached;
    throw Error(fmt::format("{}: the KV cache is of other tokens", path.string()));
  });
  sequence.truncate_and_append(sequence.size(), std::span(saved).subspan(sequence.size()));
}

}  // namespace carat
