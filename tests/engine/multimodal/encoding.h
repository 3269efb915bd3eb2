#pragma once

#include "engine/multimodal/vision_encoder.h"
#include "tests/engine/each_target.h"
#include "tests/engine/multimodal/samples.h"

namespace carat::test {

/// The width of every tiny twin.
inline constexpr int tiny_width = 256;

/// Bounds on `worst_row_error`. The CPU only sums in another order than transformers does; the GPU
/// also rounds each operand to 11 bits.
inline double vector_tolerance(Device device) { return device == Device::cuda ? 0.005 : 0.00005; }

inline vision::Tower open_tower(const std::filesystem::path& path, int width = tiny_width) {
  return {gguf::File(path), width};
}

inline Floats encode(vision::Encoder& encoder, const ImageData& picture) {
  Floats vectors(picture.tokens() * tiny_width);
  const bool finished = encoder.encode(picture, vectors);
  REQUIRE(finished);
  return vectors;
}

inline Floats encode(const std::filesystem::path& path, const LoadOptions& options,
                     const ImageData& picture = sample_picture()) {
  vision::Encoder encoder(open_tower(path), options.device, options);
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

}  // namespace carat::test
