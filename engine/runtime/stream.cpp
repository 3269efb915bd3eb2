#include "engine/runtime/stream.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <utility>

namespace carat {
namespace {

// 8,192 positions of the real vocabulary.
constexpr std::size_t max_logit_bytes = std::size_t{8} << 30;

/// Adding one to the exponent carries into the sign only for an infinity or a NaN. Unlike
/// std::isfinite in a loop that may leave early, this vectorises.
bool all_finite(std::span<const float> values) {
  constexpr std::uint32_t exponent = 0x7F800000;
  constexpr std::uint32_t exponent_one = 0x00800000;
  std::uint32_t carries = 0;
  for (const float value : values)
    carries |= (std::bit_cast<std::uint32_t>(value) & exponent) + exponent_one;
  return carries >> 31 == 0;
}

}  // namespace

void Stream::check_finite(const Chunk& chunk) {
  const auto is_finite = [](kernels::TokenLogit candidate) {
    return all_finite({&candidate.logit, 1});
  };
  if (all_finite(chunk.logits) && std::ranges::all_of(chunk.candidates, is_finite)) return;
  throw Error(fmt::format("the logits are not finite by position {}: the model file may be damaged",
                          chunk.position + chunk.tokens.size() - 1));
}

Stream::Stream(Runtime& runtime)
    : runtime_(runtime),
      pages_(runtime.pages(), runtime.geometry()),
      logits_(runtime.batcher().host_memory()) {
  tokens_.reserve(runtime.info().context);
}

void Stream::check_splice(int keep, std::span<const Token> tokens) const {
  const std::size_t needed =
      std::min<std::size_t>(keep + tokens.size(), std::numeric_limits<int>::max());
  if (const int context = runtime_.info().context; std::cmp_greater(needed, context))
    throw ContextFull(static_cast<int>(needed), context);

  const int vocabulary = runtime_.vocabulary_size();
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    if (tokens[i] >= 0 && tokens[i] < vocabulary) continue;
    throw Error(fmt::format("token at position {}: expected an id from 0 to {}, found {}", keep + i,
                            vocabulary - 1, tokens[i]));
  }
}

void Stream::splice(int keep, std::span<const Token> tokens) noexcept {
  if (keep < size()) pages_.rewind(keep);
  // The whole context is reserved, so the tokens never move.
  const std::size_t end = keep + tokens.size();
  tokens_.resize(std::max(end, tokens_.size()));
  if (!tokens.empty()) std::memmove(&tokens_[keep], tokens.data(), tokens.size_bytes());
  tokens_.resize(end);
  size_ = static_cast<int>(end);
  is_ahead_ = false;

  first_wanted_ = std::numeric_limits<int>::max();
  logit_count_ = 0;
  candidates_.clear();
  wants_hidden_ = false;
  end_hidden_ = std::min(end_hidden_, keep);
}

void Stream::append(Token token) {
  if (draft().empty() || draft().front() != token) return splice(size_, {&token, 1});
  ++size_;
  is_ahead_ = true;
}

void Stream::catch_up() {
  if (std::exchange(is_ahead_, false)) pages_.advance(size_);
}

void Stream::want_logits(int rows) {
  const std::size_t row_size = runtime_.vocabulary_size();
  if (const std::size_t most = max_logit_bytes / sizeof(float) / row_size;
      std::cmp_greater(rows, most)) {
    throw Error(fmt::format("one feed yields the logits of at most {} tokens, not {}", most, rows));
  }
  first_wanted_ = size_ - rows;
  logits_.resize(std::max(num_outputs() * row_size, logits_.size()));
  logit_count_ = num_outputs() * row_size;
  candidates_.clear();
}

void Stream::want_candidates(int count) {
  first_wanted_ = size_ - 1;
  count = std::min(count, runtime_.vocabulary_size());
  candidates_.reserve(kernels::max_exact_rows * count);
  candidates_.resize(num_outputs() * count);
  logit_count_ = 0;
}

void Stream::want_hidden() {
  hidden_.resize(kernels::max_exact_rows * runtime_.width());
  wants_hidden_ = true;
}

std::span<const float> Stream::last_logits() const {
  const std::size_t each = logit_count_ / num_outputs();
  return logits().subspan((size_ - 1 - first_wanted_) * each, each);
}

std::span<const kernels::TokenLogit> Stream::last_candidates() const {
  const std::size_t each = candidates_.size() / num_outputs();
  return candidates().subspan((size_ - 1 - first_wanted_) * each, each);
}

std::span<const float> Stream::hidden(int position) const {
  if (position < first_hidden_ || position >= end_hidden_) return {};
  const int width = runtime_.width();
  return std::span(hidden_).subspan((position - first_hidden_) * width, width);
}

Chunk Stream::next_chunk(Room room, const std::stop_token& stop) {
  const int begin = computed();
  const int wanted_begin = std::clamp(first_wanted_, begin, begin + lacking());
  const int end = images_.end_of_chunk(
      begin, std::min({begin + lacking(), begin + room.rows, wanted_begin + room.num_outputs}));

  Chunk chunk = {with_draft().subspan(begin, end - begin), begin};
  if (!images_.fill(chunk, stop)) return {.tokens = {}, .position = begin};
  pages_.reserve(end);
  chunk.tables = pages_.tables();
  if (end <= wanted_begin) return chunk;

  chunk.num_outputs = end - wanted_begin;
  chunk.candidates = candidates_;
  if (logit_count_ > 0) {
    const std::size_t row_size = runtime_.vocabulary_size();
    chunk.logits = std::span(logits_).subspan((wanted_begin - first_wanted_) * row_size,
                                              chunk.num_outputs * row_size);
  }
  if (wants_hidden_) chunk.hidden = std::span(hidden_).first(chunk.num_outputs * runtime_.width());
  return chunk;
}

void Stream::advance(const Chunk& chunk) {
  pages_.advance(std::min(chunk.end(), size_));
  first_hidden_ = chunk.end() - chunk.num_outputs;
  end_hidden_ = chunk.hidden.empty() ? 0 : chunk.end();
}

bool Stream::compute(std::span<Stream* const> streams, const Control& control) {
  int total = 0;
  for (const Stream* stream : streams) total += stream->lacking();

  for (int done = 0; done < total;) {
    if (control.stop.stop_requested()) return false;
    Batcher& batcher = streams.front()->runtime_.batcher();
    std::vector<Chunk>& chunks = streams.front()->chunks_;

    chunks.clear();
    Room room = batcher.room();
    const Stream* reporter = nullptr;
    for (Stream* stream : streams) {
      // A batch yields whole rows or candidates; who wants the other kind waits for the next.
      const bool waits =
          reporter != nullptr && reporter->candidates_.empty() != stream->candidates_.empty();
      const Chunk& chunk = chunks.emplace_back(
          stream->next_chunk({room.rows, waits ? 0 : room.num_outputs}, control.stop));
      if (chunk.num_outputs > 0) reporter = stream;
      room.take(chunk);
    }
    const bool known_finite = batcher.compute(chunks);

    for (std::size_t i = 0; i < streams.size(); ++i) {
      if (!known_finite) check_finite(chunks[i]);
      streams[i]->advance(chunks[i]);
    }
    done += batcher.room().rows - room.rows;
    if (control.on_progress) control.on_progress(done, total);
  }
  return true;
}

}  // namespace carat
