#include "carat/sequence.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "engine/runtime/decoder.h"
#include "engine/runtime/engine.h"
#include "engine/runtime/stream.h"

namespace carat {
namespace {

constexpr int top_count = 64;

void want(Stream& stream, const Sequence::Feed& feed) {
  if (feed.tokens.empty()) return;
  if (feed.logits == Logits::last) stream.want_logits(1);
  if (feed.logits == Logits::all) stream.want_logits(static_cast<int>(feed.tokens.size()));
  if (feed.logits == Logits::top) stream.want_candidates(top_count);
}

}  // namespace

struct Sequence::State {
  explicit State(std::shared_ptr<Engine> shared)
      : engine(std::move(shared)), stream(engine->runtime()) {}

  static void check(std::span<const Feed> feeds);
  void end_feed(bool finished);

  std::shared_ptr<Engine> engine;
  Stream stream;
  bool has_results = false;  ///< whether the stream's are those of a finished feed
  std::vector<ScoredToken> top;

  int size_before_feed = 0;
  std::vector<Stream*> fed_together;  ///< kept, so that a feed allocates nothing
};

void Sequence::State::check(std::span<const Feed> feeds) {
  for (auto feed = feeds.begin(); feed != feeds.end(); ++feed) {
    if (feed->sequence == nullptr) throw Error("feed_together: a feed has no sequence");
    const State& state = *feed->sequence->state_;
    if (state.engine != feeds.front().sequence->state_->engine)
      throw Error("feed_together: the sequences belong to different models");
    if (std::ranges::find(feeds.begin(), feed, feed->sequence, &Feed::sequence) != feed)
      throw Error("feed_together: a sequence is given twice");
    state.stream.check_splice(state.stream.size(), feed->tokens);
  }
}

void Sequence::State::end_feed(bool finished) {
  if (!finished) stream.splice(std::max(size_before_feed, stream.computed()));
  has_results = finished;
  top.clear();
  for (const kernels::TokenLogit& best : stream.candidates())
    top.push_back({best.token, best.logit});
}

Sequence::Sequence(const Model& model) : state_(std::make_unique<State>(model.engine_)) {}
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

  std::vector<Stream*>& streams = feeds.front().sequence->state_->fed_together;
  streams.clear();
  for (const Feed& feed : feeds) {
    State& state = *feed.sequence->state_;
    state.size_before_feed = state.stream.size();
    streams.push_back(&state.stream);
  }

  bool finished = false;
  try {
    for (const Feed& feed : feeds) {
      Stream& stream = feed.sequence->state_->stream;
      stream.splice(stream.size(), feed.tokens);
      want(stream, feed);
    }
    finished = Stream::compute(streams, control);
  } catch (...) {
    for (const Feed& feed : feeds) {
      State& state = *feed.sequence->state_;
      state.stream.splice(state.size_before_feed);
    }
    throw;
  }

  for (const Feed& feed : feeds) feed.sequence->state_->end_feed(finished);
  return finished;
}

std::span<const float> Sequence::logits() const {
  return state_->has_results ? state_->stream.logits() : std::span<const float>();
}

std::span<const ScoredToken> Sequence::top() const {
  return std::span(state_->top).first(state_->has_results ? state_->stream.candidates().size() : 0);
}

Generation Sequence::generate(std::span<const Token> prompt, const GenerateOptions& options,
                              const std::function<bool(Token)>& on_token, const Control& control) {
  Decoder decoder(
      *state_->engine,
      {.sampling = options.sampling, .max_tokens = options.max_tokens, .draft = options.draft});
  adopt_prompt(state_->stream, prompt);
  state_->has_results = false;
  const auto on_draw = [&](const Draw& draw) {
    return draw.is_end || !on_token || on_token(draw.token);
  };
  return carat::generate(state_->stream, decoder, on_draw, control, options.on_draft);
}

void Sequence::rewind(int size) {
  Stream& stream = state_->stream;
  if (size < 0 || size > stream.size())
    throw Error(fmt::format("rewind: expected a size from 0 to {}, found {}", stream.size(), size));
  stream.splice(size);
}

std::span<const Token> Sequence::tokens() const { return state_->stream.tokens(); }

}  // namespace carat
