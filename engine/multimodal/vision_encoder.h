// The vision encoder: from an image's pixels to the input embeddings of its tokens.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <stop_token>

#include "carat/gguf.h"
#include "carat/model.h"
#include "engine/multimodal/image_data.h"
#include "kernels/backend.h"

namespace carat::kernels::encoder {
struct Program;
struct Progress;
class Backend;
}  // namespace carat::kernels::encoder

namespace carat::vision {

// Throughout, `device` is `cpu` or `cuda`, and only `isa` and `threads` of the options count.

/// The vision weights of a file: found and checked, but not read. Copies share the mapping.
class Tower {
 public:
  /// Throws Error unless the file has a Gemma 4 vision encoder for a text model of this width.
  Tower(const gguf::File& file, int text_width);

  const gguf::File& file() const { return file_; }

  /// The most that an Encoder takes of the device's memory, whatever the image.
  kernels::Footprint footprint(Device device, const LoadOptions& options) const;

 private:
  friend class Encoder;

  gguf::File file_;
  std::shared_ptr<const kernels::encoder::Program> program_;
};

/// The footprint of the BF16 mmproj that is published for this width, if there is one.
std::optional<kernels::Footprint> published_footprint(int text_width, Device device,
                                                      const LoadOptions& options);

/// Runs a tower, for one thread at a time. On the GPU it holds its whole footprint; on the CPU
/// it uses the weights where they are mapped, and has scratch memory only while it encodes.
class Encoder {
 public:
  Encoder(Tower tower, Device device, const LoadOptions& options);
  ~Encoder();

  /// Fills `embeddings` with a row of the text model's width for each of the image's tokens.
  /// Returns false if it was stopped first. Throws Error if damaged weights give a value that is
  /// not finite.
  bool encode(const ImageData& image, std::span<float> embeddings,
              const std::stop_token& stop = {});

  /// Does the next part of the same work, about a layer. Returns true once `embeddings` are filled.
  bool encode_piece(const ImageData& image, std::span<float> embeddings,
                    kernels::encoder::Progress& progress, const std::stop_token& stop);

 private:
  Tower tower_;
  std::unique_ptr<kernels::encoder::Backend> backend_;
};

}  // namespace carat::vision
