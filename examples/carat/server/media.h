// Decodes the images and audio in requests, within limits on the memory that they take.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <stop_token>
#include <utility>

#include "carat/audio.h"
#include "carat/image.h"
#include "engine/media/decode.h"
#include "examples/carat/cli/models.h"
#include "examples/carat/server/json.h"
#include "examples/carat/server/limits.h"

namespace carat::serve {

/// A counting semaphore that gives out many units at a time, and whose wait can be stopped.
class WeightedSemaphore {
 public:
  explicit WeightedSemaphore(std::int64_t units) : free_(units) {}

  /// Waits until enough are free. If it is stopped first, it takes none and returns false.
  bool acquire(std::int64_t units, const std::stop_token& stop);
  void release(std::int64_t units);

 private:
  std::mutex mutex_;
  std::condition_variable_any released_;
  std::int64_t free_;
};

/// What the images and clips of all requests share.
struct SharedMediaState {
  int default_budget = Image::default_budget;  ///< the most tokens that an image takes
  cli::PrepareMmproj prepare_mmproj = {};
  std::atomic<bool> is_ready_for_images = false;
  std::atomic<bool> is_ready_for_audio = false;
  /// A small file can hold a vast image, so all requests together may decode only as many pixels at
  /// once as the largest allowed image has.
  WeightedSemaphore decoding_pixels{codec::max_pixels};
  WeightedSemaphore decoding_clips{limits::decoding_clips};
  std::atomic<std::size_t> held_bytes = 0;  ///< in the images and clips of unfinished requests
};

/// Decodes the images and clips of one request. They count as held for as long as the reader lives.
class MediaReader {
 public:
  MediaReader(SharedMediaState& shared, int default_budget, std::stop_token disconnected)
      : shared_(shared), default_budget_(default_budget), disconnected_(std::move(disconnected)) {}
  MediaReader(const MediaReader&) = delete;
  MediaReader& operator=(const MediaReader&) = delete;
  ~MediaReader() { shared_.held_bytes -= held_bytes_; }

  /// The token budget for this request's images that name none.
  int default_budget() const { return default_budget_; }

  /// Decodes the data URL in `url`. If it is one image too many, the error names `part`.
  Image read_image_url(const JsonField& part, const JsonField& url, int budget);
  /// The same for a file in bare base64.
  Image read_image_base64(const JsonField& part, const JsonField& data, int budget);

  /// The same for a clip, whose `data` is base64 or a data URL.
  Audio read_audio(const JsonField& part, const JsonField& data);
  /// Decodes a file that was uploaded as the form's `field`.
  Audio read_audio_file(const JsonField& field, std::string_view file);

  /// How many bytes of the body's JSON the images and clips have taken so far.
  std::size_t encoded_bytes() const { return encoded_bytes_; }

 private:
  std::string read_encoded(const JsonField& field);
  template <typename Decode>
  auto admit(cli::MediaKind kind, const JsonField& part, const JsonField& source,
             const Decode& decode);
  Image decode_image(std::string_view file, int budget);
  Audio decode_audio(std::string_view file);
  void hold(std::size_t bytes);

  SharedMediaState& shared_;
  int default_budget_;
  std::stop_token disconnected_;
  int count_ = 0;
  std::int64_t pixels_ = 0;
  double seconds_ = 0;
  std::size_t held_bytes_ = 0;
  std::size_t encoded_bytes_ = 0;
};

}  // namespace carat::serve
