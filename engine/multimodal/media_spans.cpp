#include "engine/multimodal/media_spans.h"

#include <algorithm>

#include "engine/multimodal/encoder_cache.h"

namespace carat {

MediaSpans::MediaSpans(EncoderCache& encoder, std::span<const Message> messages,
                       std::span<const Token> prompt, Token placeholder)
    : encoder_(&encoder) {
  int position = 0;
  for (const Message& message : messages) {
    for (const Attachment& attachment : message.images) {
      const auto found = std::find(prompt.begin() + position, prompt.end(), placeholder);
      const auto begin = static_cast<int>(found - prompt.begin());
      position = begin + attachment.image.tokens();
      if (position >= std::ssize(prompt)) throw Error("the prompt has no place for an image");
      spans_.push_back({attachment.image, begin, position});
    }
  }
  if (!spans_.empty()) encoder.open();
}

std::vector<Token> MediaSpans::with_image_tokens(std::span<const Token> prompt) const {
  std::vector<Token> tokens(prompt.begin(), prompt.end());
  for (const Span& span : spans_) {
    const auto& digest = ImageData::of(span.image).digest;
    for (int i = 0; i < span.end - span.begin; ++i)
      tokens[span.begin + i] = static_cast<Token>(digest[i % digest.size()] | 0x80000000U);
  }
  return tokens;
}

/// Returns the spans that end after `position`.
std::span<const MediaSpans::Span> MediaSpans::spans_from(int position) const {
  return {std::ranges::upper_bound(spans_, position, {}, &Span::end), spans_.end()};
}

int MediaSpans::end_of_chunk(int begin, int end) const {
  const std::span<const Span> ahead = spans_from(begin);
  if (ahead.empty() || end == begin || end <= ahead[0].begin) return end;
  if (ahead.size() > 1) end = std::min(end, ahead[1].begin);
  if (end >= ahead[0].end || !encoder_->bidirectional()) return end;
  return ahead[0].begin > begin ? ahead[0].begin : ahead[0].end;
}

bool MediaSpans::is_waiting() const { return is_active() && !embeddings_->is_ready; }

bool MediaSpans::add_embeddings(Chunk& chunk, const std::stop_token& stop) {
  const std::span<const Span> ahead = spans_from(chunk.position);
  if (ahead.empty() || embedded_begin_ != ahead[0].begin) release_embeddings();
  if (ahead.empty() || chunk.size() == 0 || chunk.end() <= ahead[0].begin) return true;

  const Span& span = ahead[0];
  const int first = std::max(span.begin, chunk.position);
  const int row = first - span.begin;
  if (!embeddings_ || embeddings_->first_row > row) {
    embeddings_ = encoder_->request(span.image, row, stop);
    embedded_begin_ = span.begin;
  }
  if (embeddings_->failure) std::rethrow_exception(embeddings_->failure);
  if (!embeddings_->is_ready) return false;

  const std::size_t width = encoder_->width();
  const int count = std::min(span.end, chunk.end()) - first;
  chunk.first_embedding = first - chunk.position;
  chunk.embeddings =
      std::span(embeddings_->rows).subspan(width * (row - embeddings_->first_row), width * count);
  return true;
}

}  // namespace carat
