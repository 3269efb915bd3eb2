// The `image_url` parts of requests.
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
#include "examples/carat/server/field.h"

namespace carat::serve {

/// A small file can hold a vast image, so all requests together decode only as many pixels at once
/// as the largest image has.
class PixelPool {
 public:
  /// Waits until there are enough. Returns false, having taken none, if it is stopped.
  bool take(std::int64_t pixels, const std::stop_token& stop);
  void give_back(std::int64_t pixels);

 private:
  std::mutex mutex_;
  std::condition_variable_any returned_;
  std::int64_t free_ = codec::max_pixels;
};

/// What the images of all requests share.
struct Sight {
  int budget = Image::default_budget;
  /// Throws if the model cannot see. It may download what is missing.
  std::function<void(const std::stop_token&)> prepare = {};
  std::atomic<bool> is_prepared = false;
  PixelPool pixels = {};
  std::atomic<int> held_tokens = 0;  ///< of the images of unfinished requests
};

/// Decodes the images of one request, within its limits. They count as held for as long as it
/// lives.
class ImageReader {
 public:
  ImageReader(Sight& sight, std::stop_token gone)
      : sight_(sight), budget_(sight.budget), gone_(std::move(gone)) {}
  ImageReader(const ImageReader&) = delete;
  ImageReader& operator=(const ImageReader&) = delete;
  ~ImageReader() { sight_.held_tokens -= tokens_; }

  /// Replaces the default budget, if the field is there.
  void set_budget(const Field& field);

  Image read(const Field& image_url);

  /// How much of the body the images so far took.
  std::size_t bytes() const { return bytes_; }

 private:
  Image decode(std::string_view file, int budget);
  void hold(const Image& image);

  Sight& sight_;
  int budget_;
  std::stop_token gone_;
  int count_ = 0;
  int tokens_ = 0;
  std::int64_t pixels_ = 0;
  std::size_t bytes_ = 0;
};

}  // namespace carat::serve
