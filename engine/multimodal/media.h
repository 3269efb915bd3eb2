// What an encoder turns into a run of a prompt's tokens: an image, or a piece of an audio clip.
#pragma once

#include <string>
#include <variant>

#include "carat/audio.h"
#include "engine/multimodal/image_data.h"

namespace carat {

enum class Modality { image, audio };

/// The word for a modality in notices and errors.
inline std::string name_of(Modality modality) {
  return modality == Modality::image ? "images" : "audio";
}

struct Media {
  using Digest = decltype(ImageData::digest);

  std::variant<Image, Audio> content;
  int tokens = 0;
  Digest digest = {};

  static Media of(const Image& image) {
    return {image, image.tokens(), ImageData::of(image).digest};
  }

  Modality modality() const {
    return std::holds_alternative<Image>(content) ? Modality::image : Modality::audio;
  }
};

}  // namespace carat
