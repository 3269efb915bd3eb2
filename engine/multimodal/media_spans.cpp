#include "engine/multimodal/media_spans.h"

#include <algorithm>

#include "engine/kv/prefix_cache.h"
#include "engine/multimodal/encoder_cache.h"
#include "engine/text/chat_format.h"

namespace carat {

MediaSpans::MediaSpans(EncoderCache& encoder, std::span<const Message> messages,
                       std::span<const Token> prompt, const ChatMarkers& markers)
    : encoder_(&encoder) {
  std::vector<Media> images;
  std::vector<Media> clips;
  for (const Message& message : messages) {
    for (const Attachment& attachment : message.images)
      images.push_back(Media::of(attachment.image));
    for (const AudioAttachment& attachment : message.audio) {
      // An image's digest continues from its number of columns, which is never 0.
      for (const Audio& piece : attachment.audio.pieces())
        clips.push_back({piece, 0, digest_of(std::as_bytes(piece.samples()), {})});
    }
  }
  if (markers.image) add_spans(std::move(images), prompt, *markers.image);
  if (markers.audio) add_spans(std::move(clips), prompt, *markers.audio);
  std::ranges::sort(spans_, {}, &Span::begin);
}

/// Gives each of `all`, which are of one modality, the tokens between the next pair of markers.
void MediaSpans::add_spans(std::vector<Media> all, std::span<const Token> prompt,
                           const MediaMarkers& markers) {
  auto end = prompt.begin();
  for (Media& media : all) {
    const auto opening = std::find(end, prompt.end(), markers.begin);
    end = std::find(opening, prompt.end(), markers.end);
    if (end == prompt.end()) throw Error("the prompt has no place for an image or a clip");
    const int begin = static_cast<int>(opening - prompt.begin()) + 1;
    media.tokens = static_cast<int>(end - opening) - 1;
    if (media.tokens > 0) spans_.push_back({media, begin, begin + media.tokens});
  }
}

void MediaSpans::open_encoders() const {
  for (const Span& span : spans_) encoder_->open(span.media.modality());
}

std::vector<Token> MediaSpans::with_media_tokens(std::span<const Token> prompt) const {
  std::vector<Token> tokens(prompt.begin(), prompt.end());
  for (const Span& span : spans_) {
    const auto& digest = span.media.digest;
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
  if (end >= ahead[0].end || !encoder_->is_bidirectional(ahead[0].media.modality())) return end;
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
    embeddings_ = encoder_->request(span.media, row, stop);
    embedded_begin_ = span.begin;
  }
  if (embeddings_->failure) std::rethrow_exception(embeddings_->failure);
  if (!embeddings_->is_ready) return false;

  const std::size_t width = encoder_->width();
  const int count = std::min(span.end, chunk.end()) - first;
  chunk.first_embedding = first - chunk.position;
  chunk.is_causal = !encoder_->is_bidirectional(span.media.modality());
  chunk.embeddings =
      std::span(embeddings_->rows).subspan(width * (row - embeddings_->first_row), width * count);
  return true;
}

}  // namespace carat
