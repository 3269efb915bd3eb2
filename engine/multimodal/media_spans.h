// Where the images lie among a sequence's tokens.
//
// An image's tokens are negative numbers taken from a digest of its pixels. So whatever compares
// tokens to reuse the KV cache tells images apart, and no token of the vocabulary is mistaken for
// one. The cache may end inside an image, as the rows that it holds were computed from all of it.
#pragma once

#include <memory>
#include <span>
#include <stop_token>
#include <vector>

#include "carat/chat.h"
#include "engine/model/chunk.h"

namespace carat {

class EncoderCache;
struct ImageEmbeddings;

class MediaSpans {
 public:
  MediaSpans() = default;

  /// Finds the messages' images in `prompt`, where each is a run of `placeholder`. Throws Error if
  /// there are any and the model has no vision encoder. `encoder` outlives the spans.
  MediaSpans(EncoderCache& encoder, std::span<const Message> messages,
             std::span<const Token> prompt, Token placeholder);

  /// Returns the prompt with the images' tokens in place of the placeholders.
  std::vector<Token> with_image_tokens(std::span<const Token> prompt) const;

  /// Moves the end of a chunk so that it meets at most one image, and does not split one whose
  /// tokens attend to each other. A chunk that begins in such an image may grow.
  int end_of_chunk(int begin, int end) const;

  /// Gives the chunk the embeddings of its image, if it has one. Returns false while they are being
  /// encoded, and throws if that has failed.
  bool add_embeddings(Chunk& chunk, const std::stop_token& stop);

  /// Whether it holds an image's embeddings, or waits for them.
  bool is_active() const { return embeddings_ != nullptr; }
  bool is_waiting() const;
  void release_embeddings() { embeddings_.reset(); }

 private:
  struct Span {
    Image image;
    int begin = 0;
    int end = 0;
  };

  std::span<const Span> spans_from(int position) const;

  EncoderCache* encoder_ = nullptr;
  std::vector<Span> spans_;
  std::shared_ptr<ImageEmbeddings> embeddings_;  ///< up to 24 MB, so only one image's are held
  int embedded_begin_ = 0;                       ///< where that image begins
};

}  // namespace carat
