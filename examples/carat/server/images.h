// Decodes the images in requests, within limits on the memory that they take.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <stop_token>
#include <utility>

#include "carat/image.h"
#include "engine/media/decode.h"
#include "examples/carat/server/json.h"

namespace carat::serve {

/// A counting semaphore for pixels. A small file can hold a vast image, so all requests together
/// may decode only as many pixels at once as the largest allowed image has.
class PixelSemaphore {
 public:
  /// Waits until enough are free. If it is stopped first, it takes none and returns false.
  bool acquire(std::int64_t pixels, const std::stop_token& stop);
  void release(std::int64_t pixels);

 private:
  std::mutex mutex_;
  std::condition_variable_any released_;
  std::int64_t free_ = codec::max_pixels;
};

/// What the images of all requests share.
struct SharedImageState {
  int default_budget = Image::default_budget;  ///< the most tokens that an image takes
  /// Finds or downloads the multimodal projector (mmproj). Throws if there is none.
  std::function<void(const std::stop_token&)> prepare_mmproj = {};
  std::atomic<bool> has_mmproj = false;
  PixelSemaphore pixels = {};
  std::atomic<int> held_tokens = 0;  ///< in the images of unfinished requests
};

/// Decodes the images of one request. They count as held for as long as the reader lives.
class ImageReader {
 public:
  ImageReader(SharedImageState& shared, int default_budget, std::stop_token disconnected)
      : shared_(shared), default_budget_(default_budget), disconnected_(std::move(disconnected)) {}
  ImageReader(const ImageReader&) = delete;
  ImageReader& operator=(const ImageReader&) = delete;
  ~ImageReader() { shared_.held_tokens -= tokens_; }

  /// The token budget for this request's images that name none.
  int default_budget() const { return default_budget_; }

  /// Decodes the data URL in `url`. If it is one image too many, the error names `part`.
  Image read_url(const JsonField& part, const JsonField& url, int budget);
  /// The same for a file in bare base64.
  Image read_base64(const JsonField& part, const JsonField& data, int budget);

  /// How many bytes of the body the images have taken so far.
  std::size_t encoded_bytes() const { return encoded_bytes_; }

 private:
  Image read(const JsonField& part, const JsonField& source, std::string_view file, int budget);
  Image decode(std::string_view file, int budget);
  void hold(const Image& image);

  SharedImageState& shared_;
  int default_budget_;
  std::stop_token disconnected_;
  int count_ = 0;
  int tokens_ = 0;
  std::int64_t pixels_ = 0;
  std::size_t encoded_bytes_ = 0;
};

}  // namespace carat::serve
