// A model's vision encoder, which costs nothing until the first image comes.
#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "engine/model/config.h"
#include "engine/multimodal/vision_encoder.h"

namespace carat {

/// Safe to share between threads.
class EncoderCache {
 public:
  /// Throws Error if the options name an mmproj that does not suit the model.
  EncoderCache(const ModelConfig& shape, LoadOptions options);

  int width() const { return width_; }
  bool bidirectional() const { return bidirectional_; }

  /// The most that it takes of a device. Until the file is found, that is what the published one
  /// would; 0 if there is none.
  std::size_t bytes_on(Device device) const;

  /// Before any image: with a size, it runs on the GPU if it proves to fit, and else says why not.
  void try_on_gpu(std::optional<std::size_t> bytes) { gpu_bytes_ = bytes; }

  /// Finds the file, which may be a download. Throws Error if there is none.
  void open();

  /// As vision::Encoder's, once it is open, but the rows before `first` may be left as they are.
  bool encode(const ImageData& picture, int first, std::span<float> vectors,
              const std::stop_token& stop);

 private:
  /// The last rows of a recent picture. Prefixes are cached in whole pages, so another question
  /// about it needs just those.
  struct Tail {
    decltype(ImageData::digest) digest;
    std::vector<float> vectors;
  };

  std::unique_ptr<vision::Encoder> make_encoder() const;

  int width_;
  bool bidirectional_;
  LoadOptions options_;
  std::optional<std::size_t> gpu_bytes_;

  std::mutex opening_;
  std::optional<vision::Tower> tower_;
  std::mutex encoding_;
  std::unique_ptr<vision::Encoder> encoder_;
  std::deque<Tail> tails_;  ///< the newest first
};

}  // namespace carat
