#include "engine/multimodal/media_spans.h"

#include <algorithm>

#include "engine/multimodal/encoder_cache.h"

namespace carat {

MediaSpans::MediaSpans(EncoderCache& sight, std::span<const Message> messages,
                       std::span<const Token> prompt, Token placeholder)
    : sight_(&sight) {
  int position = 0;
  for (const Message& message : messages) {
    for (const Attachment& attachment : message.images) {
      const auto found = std::find(prompt.begin() + position, prompt.end(), placeholder);
      const auto begin = static_cast<int>(found - prompt.begin());
      position = begin + attachment.image.tokens();
      if (position >= std::ssize(prompt)) throw Error("the prompt has no place for an image");
      insets_.push_back({attachment.image, begin, position});
    }
  }
  if (!insets_.empty()) sight.open();
}

std::vector<Token> MediaSpans::marked(std::span<const Token> prompt) const {
  std::vector<Token> tokens(prompt.begin(), prompt.end());
  for (const MediaSpan& inset : insets_) {
    const auto& digest = ImageData::of(inset.image).digest;
    for (int i = 0; i < inset.end - inset.begin; ++i)
      tokens[inset.begin + i] = static_cast<Token>(digest[i % digest.size()] | 0x80000000U);
  }
  return tokens;
}

std::span<const MediaSpans::MediaSpan> MediaSpans::from(int position) const {
  return {std::ranges::upper_bound(insets_, position, {}, &MediaSpan::end), insets_.end()};
}

int MediaSpans::end_of_chunk(int begin, int end) const {
  const std::span<const MediaSpan> ahead = from(begin);
  if (ahead.empty() || end == begin || end <= ahead[0].begin) return end;
  if (ahead.size() > 1) end = std::min(end, ahead[1].begin);
  if (end >= ahead[0].end || !sight_->bidirectional()) return end;
  return ahead[0].begin > begin ? ahead[0].begin : ahead[0].end;
}

bool MediaSpans::fill(Chunk& chunk, const std::stop_token& stop) {
  const std::span<const MediaSpan> ahead = from(chunk.position);
  if (ahead.empty()) {
    vectors_ = std::vector<float>();  // up to 24 MB, which the answer does not need
    return true;
  }
  if (chunk.tokens.empty() || chunk.end() <= ahead[0].begin) return true;

  const MediaSpan& inset = ahead[0];
  const std::size_t width = sight_->width();
  const int first = std::max(inset.begin, chunk.position);
  if (vectors_.empty() || encoded_ < inset.begin || encoded_ > first) {
    encoded_ = -1;
    vectors_.resize(width * (inset.end - inset.begin));
    if (!sight_->encode(ImageData::of(inset.image), first - inset.begin, vectors_, stop))
      return false;
    encoded_ = first;
  }
  const int count = std::min(inset.end, chunk.end()) - first;
  chunk.first_vector = first - chunk.position;
  chunk.vectors = std::span(vectors_).subspan(width * (first - inset.begin), width * count);
  return true;
}

}  // namespace carat
