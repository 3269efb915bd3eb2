#include "engine/runtime/sequence_state.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <utility>

namespace carat {
namespace {

// This is 8,192 rows of Gemma's vocabulary.
constexpr std::size_t max_logit_bytes = std::size_t{8} << 30;

}  // namespace

SequenceState::SequenceState(ModelRunner& runner, bool caches_released_pages)
    : runner_(runner),
      pages_(runner.prefix_cache(), runner.geometry(), caches_released_pages),
      logits_(runner.host_memory()) {
  tokens_.reserve(runner.info().context);
}

void SequenceState::check_tokens(int position, std::span<const Token> tokens) const {
  const std::size_t needed =
      std::min<std::size_t>(position + tokens.size(), std::numeric_limits<int>::max());
  if (const int context = runner_.info().context; std::cmp_greater(needed, context))
    throw ContextFull(static_cast<int>(needed), context);

  const int vocabulary = runner_.vocabulary_size();
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    if (tokens[i] >= 0 && tokens[i] < vocabulary) continue;
    throw Error(fmt::format("token at position {}: expected an id from 0 to {}, found {}",
                            position + i, vocabulary - 1, tokens[i]));
  }
}

void SequenceState::truncate_and_append(int keep, std::span<const Token> tokens) noexcept {
  if (keep < size_) pages_.rewind(keep);
  // The whole context is reserved, so the tokens never move.
  const std::size_t end = keep + tokens.size();
  tokens_.resize(std::max(end, tokens_.size()));
  if (!tokens.empty()) std::memmove(&tokens_[keep], tokens.data(), tokens.size_bytes());
  tokens_.resize(end);
  size_ = static_cast<int>(end);

  first_output_ = std::numeric_limits<int>::max();
  num_logits_ = 0;
  candidates_.clear();
  wants_hidden_ = false;
  end_hidden_ = std::min(end_hidden_, keep);
}

void SequenceState::set_prompt(std::span<const Token> prompt, MediaSpans media) {
  if (prompt.empty()) throw Error("the prompt is empty: it needs at least the BOS token");
  check_tokens(0, prompt);
  media.open_encoders();
  const std::vector<Token> marked = media.with_media_tokens(prompt);
  const std::span<const Token> reusable = std::span(marked).first(marked.size() - 1);
  const auto common = std::ranges::mismatch(reusable, tokens()).in1 - reusable.begin();
  truncate_and_append(static_cast<int>(common), std::span(marked).subspan(common));
  media_ = std::move(media);
}

void SequenceState::share(SequenceState& original) {
  logits_.assign(original.logits().begin(), original.logits().end());
  num_logits_ = original.num_logits_;
  candidates_ = original.candidates_;
  first_output_ = original.first_output_;
  tokens_ = original.tokens_;
  size_ = original.size_;
  pages_.share(original.pages_);
}

void SequenceState::release() noexcept {
  truncate_and_append(size_);
  pages_.rewind(0);
  media_.release_embeddings();
}

bool SequenceState::append(Token token) {
  const bool is_accepted = !draft().empty() && draft().front() == token;
  if (is_accepted) {
    ++size_;
  } else {
    truncate_and_append(size_, {&token, 1});
  }
  return is_accepted;
}

void SequenceState::request_logits(int rows) {
  const std::size_t row_size = runner_.vocabulary_size();
  if (const std::size_t max = max_logit_bytes / sizeof(float) / row_size;
      std::cmp_greater(rows, max)) {
    throw Error(fmt::format("one feed yields the logits of at most {} tokens, not {}", max, rows));
  }
  first_output_ = size_ - rows;
  logits_.resize(std::max(num_outputs() * row_size, logits_.size()));
  num_logits_ = num_outputs() * row_size;
  candidates_.clear();
}

void SequenceState::request_chunk_logits(int position) {
  first_output_ = position;
  const std::size_t rows = std::min(num_outputs(), runner_.batch_budget().num_outputs);
  num_logits_ = rows * runner_.vocabulary_size();
  logits_.resize(std::max(num_logits_, logits_.size()));
  candidates_.clear();
}

void SequenceState::free_logits() {
  logits_ = std::pmr::vector<float>(runner_.host_memory());
  num_logits_ = 0;
}

void SequenceState::request_candidates(int count) {
  first_output_ = size_ - 1;
  count = std::min(count, runner_.vocabulary_size());
  candidates_.reserve(kernels::max_exact_rows * count);
  candidates_.resize(num_outputs() * count);
  num_logits_ = 0;
}

void SequenceState::request_hidden() {
  hidden_.resize(kernels::max_exact_rows * runner_.width());
  wants_hidden_ = true;
}

Chunk SequenceState::next_chunk(int max_rows, const std::stop_token& stop) {
  const int begin = num_computed();
  const int outputs_begin = std::clamp(first_output_, begin, begin + num_pending());
  const int max_end = std::min(begin + std::min(num_pending(), max_rows),
                               outputs_begin + runner_.batch_budget().num_outputs);
  const int end = media_.end_of_chunk(begin, max_end);

  Chunk chunk = {tokens_with_draft().subspan(begin, end - begin), begin};
  if (!media_.add_embeddings(chunk, stop)) return {.position = begin};
  if (end <= outputs_begin) return chunk;

  chunk.num_outputs = end - outputs_begin;
  chunk.candidates = candidates_;
  if (num_logits_ > 0) {
    const std::size_t row_size = runner_.vocabulary_size();
    chunk.logits = std::span(logits_).subspan((outputs_begin - first_output_) * row_size,
                                              chunk.num_outputs * row_size);
  }
  if (wants_hidden_) chunk.hidden = std::span(hidden_).first(chunk.num_outputs * runner_.width());
  return chunk;
}

bool SequenceState::reserve_pages(Chunk& chunk, PageLimits limits) {
  const auto copy_page = [this](int pool, PageId from, PageId to) {
    const std::size_t tokens = num_computed() % runner_.geometry().page_tokens;
    std::vector<std::byte> rows(tokens * runner_.token_bytes(pool));
    runner_.read_page(pool, from, 0, rows);
    runner_.write_page(pool, to, 0, rows);
  };
  if (!pages_.unshare_last_page(limits, copy_page) || !pages_.reserve(chunk.end(), limits))
    return false;
  chunk.tables = pages_.tables();
  return true;
}

void SequenceState::advance(const Chunk& chunk) {
  pages_.advance(tokens().first(std::min(chunk.end(), size_)));
  first_hidden_ = chunk.end() - chunk.num_outputs;
  end_hidden_ = chunk.hidden.empty() ? 0 : chunk.end();
}

std::span<const float> SequenceState::last_logits() const {
  const std::size_t each = num_logits_ / num_outputs();
  return logits().subspan((size_ - 1 - first_output_) * each, each);
}

std::span<const kernels::TokenLogit> SequenceState::last_candidates() const {
  const std::size_t each = candidates_.size() / num_outputs();
  return candidates().subspan((size_ - 1 - first_output_) * each, each);
}

std::span<const float> SequenceState::hidden(int position) const {
  if (position < first_hidden_ || position >= end_hidden_) return {};
  const int width = runner_.width();
  return std::span(hidden_).subspan((position - first_hidden_) * width, width);
}

}  // namespace carat
