// A model's vision and audio encoders, the images and clips that wait for them, and the embeddings
// of recent ones. An encoder costs nothing until its first image or clip comes.
#pragma once

#include <array>
#include <deque>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <vector>

#include "engine/model/config.h"
#include "engine/multimodal/encoder.h"

namespace carat {

/// The embeddings of one image or clip, computed a piece at a time. Dropping it ends the work.
struct MediaEmbeddings {
  Media media;
  std::stop_token stop;
  int first_row = 0;             ///< those before it are not needed
  std::vector<float> rows = {};  ///< from `first_row` on, one of the model's width for each token
  multimodal::Progress progress = {};
  bool is_ready = false;
  std::exception_ptr failure = {};
};

/// Any thread may call `open`. Only the thread that computes a step may request or encode.
class EncoderCache {
 public:
  /// Throws Error if the options name an mmproj that does not suit the model.
  EncoderCache(const ModelConfig& config, LoadOptions options);

  int width() const { return width_; }
  /// Whether the tokens of one image or clip attend to each other in both directions.
  bool is_bidirectional(Modality modality) const {
    return modality == Modality::image && bidirectional_images_;
  }

  /// The most memory that an encoder takes on a device. Until the mmproj is found, that is what
  /// the published one would take, or 0 if there is none.
  std::size_t bytes_on(Modality modality, Device device) const;

  /// With a size, the encoder will run on the GPU if it fits in so many bytes, and else says why
  /// not. It must be called before `open`.
  void try_on_gpu(Modality modality, std::optional<std::size_t> bytes) {
    slot(modality).gpu_bytes = bytes;
  }

  /// Finds the mmproj, which may mean a download, and loads one of its encoders. Throws Error if
  /// there is none.
  void open(Modality modality);

  /// The mmproj, once an encoder is open.
  const gguf::File& file() const { return mmproj_.value(); }

  /// Queues media for its open encoder, unless its rows from `first_row` on are still at hand.
  std::shared_ptr<MediaEmbeddings> request(const Media& media, int first_row,
                                           const std::stop_token& stop);

  /// Encodes the next piece of the oldest media in the queue, if there is one.
  void encode_piece();

 private:
  /// The last rows of a recent image or clip. The prefix cache holds whole pages, so another
  /// question about it needs only those.
  struct Tail {
    Media::Digest digest;
    std::vector<float> rows;
  };

  /// What there is for each modality.
  struct Slot {
    std::optional<std::size_t> gpu_bytes;
    std::optional<multimodal::Tower> tower;
    std::unique_ptr<multimodal::Encoder> encoder;
  };

  Slot& slot(Modality modality) { return slots_[static_cast<int>(modality)]; }
  const Slot& slot(Modality modality) const { return slots_[static_cast<int>(modality)]; }

  void find_tower(Modality modality);
  std::unique_ptr<multimodal::Encoder> make_encoder(Modality modality) const;
  void encode_piece_of(MediaEmbeddings& embeddings);

  int width_;
  bool bidirectional_images_;
  bool conformer_audio_;
  LoadOptions options_;

  std::mutex opening_;
  std::optional<gguf::File> mmproj_;
  std::array<Slot, 2> slots_;

  std::deque<std::weak_ptr<MediaEmbeddings>> queue_;
  std::deque<Tail> tails_;  ///< the newest first
};

}  // namespace carat
