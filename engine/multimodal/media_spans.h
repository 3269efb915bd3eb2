// The images among a sequence's tokens.
//
// Their tokens are negative numbers that follow from the pixels. So whatever compares tokens to
// reuse a cache tells images apart, and no id in the vocabulary is mistaken for one. A cache may
// end inside an image: the rows that it holds were computed with the whole of that same image.
#pragma once

#include <span>
#include <stop_token>
#include <vector>

#include "carat/chat.h"
#include "engine/runtime/batcher.h"

namespace carat {

class EncoderCache;

class MediaSpans {
 public:
  MediaSpans() = default;

  /// Finds the messages' images in `prompt`, each a run of `placeholder`. Throws Error if there are
  /// any and the model cannot see. `sight` outlives the insets.
  MediaSpans(EncoderCache& sight, std::span<const Message> messages, std::span<const Token> prompt,
             Token placeholder);

  /// The prompt with their tokens in place of the placeholders.
  std::vector<Token> marked(std::span<const Token> prompt) const;

  /// Moves the end of a chunk so that it meets one image at most, and does not cut one whose tokens
  /// see each other. If it begins in such an image, it may grow.
  int end_of_chunk(int begin, int end) const;

  /// Gives the chunk the vectors of its image, which may take seconds. False if it was stopped.
  bool fill(Chunk& chunk, const std::stop_token& stop);

 private:
  struct MediaSpan {
    Image image;
    int begin = 0;
    int end = 0;
  };

  std::span<const MediaSpan> from(int position) const;

  EncoderCache* sight_ = nullptr;
  std::vector<MediaSpan> insets_;
  int encoded_ = -1;  ///< the position from which `vectors_` hold the rest of an image
  std::vector<float> vectors_;
};

}  // namespace carat
