// A model's vision encoder, the images that wait for it, and the embeddings of recent images. It
// costs nothing until the first image comes.
#pragma once

#include <deque>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <vector>

#include "engine/model/config.h"
#include "engine/multimodal/vision_encoder.h"
#include "kernels/encoder_ops.h"

namespace carat {

/// The embeddings of one image, which are computed a piece at a time. Dropping it ends the work.
struct ImageEmbeddings {
  Image image;
  std::stop_token stop;
  int first_row = 0;             ///< of the image; those before it are not needed
  std::vector<float> rows = {};  ///< from `first_row` on, one of the model's width for each token
  kernels::encoder::Progress progress = {};
  bool is_ready = false;
  std::exception_ptr failure = {};
};

/// Any thread may call `open`. Only the thread that computes a step may request or encode.
class EncoderCache {
 public:
  /// Throws Error if the options name an mmproj that does not suit the model.
  EncoderCache(const ModelConfig& config, LoadOptions options);

  int width() const { return width_; }
  bool bidirectional() const { return bidirectional_; }

  /// The most memory that the encoder takes on a device. Until the mmproj is found, that is what
  /// the published one would take, or 0 if there is none.
  std::size_t bytes_on(Device device) const;

  /// With a size, the encoder will run on the GPU if it fits in so many bytes, and else says why
  /// not. It must be called before `open`.
  void try_on_gpu(std::optional<std::size_t> bytes) { gpu_bytes_ = bytes; }

  /// Finds the mmproj, which may mean a download, and loads it. Throws Error if there is none.
  void open();

  /// The mmproj, once it is open.
  const gguf::File& file() const { return tower_.value().file(); }

  /// Queues an image for the open encoder, unless its rows from `first_row` on are still at hand.
  std::shared_ptr<ImageEmbeddings> request(const Image& image, int first_row,
                                           const std::stop_token& stop);

  /// Encodes the next piece of the oldest image in the queue, if there is one.
  void encode_piece();

 private:
  /// The last rows of a recent image. The prefix cache holds whole pages, so another question about
  /// that image needs only those.
  struct Tail {
    decltype(ImageData::digest) digest;
    std::vector<float> rows;
  };

  std::unique_ptr<vision::Encoder> make_encoder() const;
  void encode_piece_of(ImageEmbeddings& embeddings);

  int width_;
  bool bidirectional_;
  LoadOptions options_;
  std::optional<std::size_t> gpu_bytes_;

  std::mutex opening_;
  std::optional<vision::Tower> tower_;
  std::unique_ptr<vision::Encoder> encoder_;

  std::deque<std::weak_ptr<ImageEmbeddings>> queue_;
  std::deque<Tail> tails_;  ///< the newest first
};

}  // namespace carat
