// Where the images and audio clips lie among a sequence's tokens.
//
// Their tokens are negative numbers taken from a digest of the pixels or samples. So whatever
// compares tokens to reuse the KV cache tells them apart, and no token of the vocabulary is
// mistaken for one. The cache may end inside a span, as the rows that it holds were computed from
// all of it.
#pragma once

#include <memory>
#include <span>
#include <stop_token>
#include <vector>

#include "carat/chat.h"
#include "engine/model/chunk.h"
#include "engine/multimodal/media.h"

namespace carat {

class EncoderCache;
struct MediaEmbeddings;
struct ChatMarkers;
struct MediaMarkers;

class MediaSpans {
 public:
  MediaSpans() = default;

  /// Finds the messages' images and clips in `prompt`, where each is a run of placeholders.
  /// `encoder` outlives the spans.
  MediaSpans(EncoderCache& encoder, std::span<const Message> messages,
             std::span<const Token> prompt, const ChatMarkers& markers);

  /// Must precede the prompt's first chunk. It may download the mmproj, and throws Error if the
  /// model lacks an encoder that the spans need.
  void open_encoders() const;

  /// Returns the prompt with the media's tokens in place of the placeholders.
  std::vector<Token> with_media_tokens(std::span<const Token> prompt) const;

  /// Moves the end of a chunk so that it meets at most one span, and does not split an image whose
  /// tokens attend to each other. A chunk that begins in such an image may grow.
  int end_of_chunk(int begin, int end) const;

  /// Gives the chunk the embeddings of its span, if it has one. Returns false while they are being
  /// encoded, and throws if that has failed.
  bool add_embeddings(Chunk& chunk, const std::stop_token& stop);

  /// Whether it holds a span's embeddings, or waits for them.
  bool is_active() const { return embeddings_ != nullptr; }
  bool is_waiting() const;
  void release_embeddings() { embeddings_.reset(); }

 private:
  struct Span {
    Media media;
    int begin = 0;
    int end = 0;
  };

  void add_spans(std::vector<Media> all, std::span<const Token> prompt,
                 const MediaMarkers& markers);
  std::span<const Span> spans_from(int position) const;

  EncoderCache* encoder_ = nullptr;
  std::vector<Span> spans_;
  std::shared_ptr<MediaEmbeddings> embeddings_;  ///< up to 24 MB, so only one span's are held
  int embedded_begin_ = 0;                       ///< where that span begins
};

}  // namespace carat
