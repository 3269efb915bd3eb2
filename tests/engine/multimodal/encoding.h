#pragma once

#include "engine/multimodal/encoder.h"
#include "tests/engine/each_target.h"
#include "tests/engine/multimodal/clips.h"
#include "tests/engine/multimodal/samples.h"

namespace carat::test {

/// The width of every tiny twin.
inline constexpr int tiny_width = 256;

/// Bounds on `worst_row_error`. The CPU only sums in another order than transformers does; the GPU
/// also rounds each operand to 11 bits.
inline double vector_tolerance(Device device) { return device == Device::cuda ? 0.005 : 0.00005; }

inline multimodal::Tower open_tower(const std::filesystem::path& path,
                                    Modality modality = Modality::image, int width = tiny_width) {
  return {gguf::File(path), width, modality};
}

inline Floats encode(multimodal::Encoder& encoder, const ImageData& picture) {
  Floats vectors(picture.tokens() * tiny_width);
  const bool finished = encoder.encode(picture, vectors);
  REQUIRE(finished);
  return vectors;
}

inline Floats encode(const std::filesystem::path& path, const LoadOptions& options,
                     const ImageData& picture = sample_picture()) {
  multimodal::Encoder encoder(open_tower(path), options.device, options);
  return encode(encoder, picture);
}

/// How far a file's vectors are from those that transformers gave for a twin.
inline double encoding_error(const std::filesystem::path& path, const std::string& twin,
                             const LoadOptions& options,
                             const ImageData& picture = sample_picture()) {
  constexpr int stride = tiny_width / stored_columns;
  const Floats vectors = encode(path, options, picture);
  Floats kept;
  for (int row = 0; row < picture.tokens(); ++row) {
    for (int column = row % stride; column < tiny_width; column += stride)
      kept.push_back(vectors[row * tiny_width + column]);
  }
  return worst_row_error(kept, stored_vectors(twin, picture), stored_columns);
}

/// The tokens that transformers gives a clip, for a twin whose name begins with its shape.
inline int clip_tokens(const std::string& twin, const Audio& clip) {
  const auto samples = static_cast<int>(clip.samples().size());
  return twin.starts_with("tiny-e") ? ((samples - 1) / 160 + 3) / 4 : (samples + 639) / 640;
}

inline Floats encode_clip(const std::filesystem::path& path, const std::string& twin,
                          const LoadOptions& options, const Audio& clip) {
  multimodal::Encoder encoder(open_tower(path, Modality::audio), options.device, options);
  Floats vectors(clip_tokens(twin, clip) * tiny_width);
  const bool finished = encoder.encode(clip, vectors);
  REQUIRE(finished);
  return vectors;
}

/// How far a file's vectors for a clip are from those that transformers gave for a twin.
inline double clip_error(const std::filesystem::path& path, const std::string& twin,
                         const LoadOptions& options, const std::string& clip = usual_clip) {
  return error_against(twin + "." + clip, encode_clip(path, twin, options, sample_clip(clip)),
                       tiny_width);
}

}  // namespace carat::test
