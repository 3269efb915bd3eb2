// The vision and audio encoders: from pixels or samples to the input embeddings of their tokens.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <vector>

#include "carat/gguf.h"
#include "carat/model.h"
#include "engine/multimodal/media.h"
#include "kernels/backend.h"
#include "kernels/encoder_ops.h"

namespace carat::multimodal {

// Throughout, `device` is `cpu` or `cuda`, and only `isa` and `threads` of the options count.

/// The vision or audio weights of a file: found and checked, but not read. Copies share the
/// mapping.
class Tower {
 public:
  /// Throws Error unless the file has such a Gemma 4 encoder for a text model of this width.
  Tower(const gguf::File& file, int text_width, Modality modality);

  /// The most that an Encoder takes of the device's memory, whatever the image or clip.
  kernels::Footprint footprint(Device device, const LoadOptions& options) const;

  /// Whether it is an audio encoder of the kind that reads a log-mel spectrogram.
  bool is_conformer() const { return is_conformer_; }

 private:
  friend class Encoder;

  gguf::File file_;
  Modality modality_;
  bool is_conformer_ = false;
  std::shared_ptr<const kernels::encoder::Program> program_;
};

/// The footprint of an encoder in the BF16 mmproj that is published for this width, if it has one.
std::optional<kernels::Footprint> published_footprint(int text_width, Modality modality,
                                                      Device device, const LoadOptions& options);

/// How far an Encoder has got with an image or a clip.
struct Progress {
  kernels::encoder::Progress backend = {};
  std::vector<float> frames = {};  ///< of a clip
};

/// Runs a tower, for one thread at a time. On the GPU it holds its whole footprint; on the CPU
/// it uses the weights where they are mapped, and has scratch memory only while it encodes.
class Encoder {
 public:
  Encoder(Tower tower, Device device, const LoadOptions& options);

  /// Does the next part, about a layer, of filling `embeddings` with a row of the text model's
  /// width for each token. Returns true once they are filled. Throws Error if damaged weights give
  /// a value that is not finite.
  bool encode_piece(const ImageData& image, std::span<float> embeddings, Progress& progress,
                    const std::stop_token& stop);

  /// The same for a clip that is no longer than Audio::piece_seconds.
  bool encode_piece(const Audio& clip, std::span<float> embeddings, Progress& progress,
                    const std::stop_token& stop);

  /// Does all of the work. Returns false if it was stopped first.
  bool encode(const auto& content, std::span<float> embeddings, const std::stop_token& stop = {}) {
    Progress progress;
    while (!stop.stop_requested()) {
      if (encode_piece(content, embeddings, progress, stop)) return true;
    }
    return false;
  }

 private:
  bool run(const kernels::encoder::Source& source, std::span<float> embeddings, Progress& progress,
           const std::stop_token& stop);

  Tower tower_;
  int threads_;
  std::unique_ptr<kernels::encoder::Backend> backend_;
};

}  // namespace carat::multimodal
