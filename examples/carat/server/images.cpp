#include "examples/carat/server/images.h"

#include <fmt/format.h>

#include <array>
#include <optional>

#include "carat/scheduler.h"
#include "engine/hub/hub.h"
#include "examples/carat/cli/strings.h"
#include "examples/carat/server/http.h"
#include "examples/carat/server/limits.h"

namespace carat::serve {
namespace {

/// Takes the standard or the URL-safe alphabet, with or without padding and line breaks.
std::optional<std::string> from_base64(std::string_view text) {
  static constexpr auto values = [] {
    constexpr std::string_view digits =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    std::array<int, 256> table = {};
    table.fill(-1);
    for (int value = 0; value < 64; ++value) table[digits[value]] = value;
    table['-'] = table['+'];
    table['_'] = table['/'];
    return table;
  }();
  std::string bytes;
  bytes.reserve(text.size() / 4 * 3);
  unsigned bits = 0;
  int count = 0;
  for (const char digit : text.substr(0, text.find_last_not_of("= \r\n") + 1)) {
    const int value = values[static_cast<unsigned char>(digit)];
    if (value < 0 && cli::is_one_of(digit, " \r\n")) continue;
    if (value < 0) return std::nullopt;
    bits = bits << 6 | value;
    count += 6;
    if (count < 8) continue;
    count -= 8;
    bytes += static_cast<char>(bits >> count);
  }
  return bytes;
}

/// The media type is ignored, since the content tells the format.
std::string read_data_url(const JsonField& field, std::string_view url) {
  const std::size_t comma = url.find(',');
  const std::string head = cli::lower_case(url.substr(0, comma));
  if (!head.starts_with("data:"))
    field.refuse("a data URL: the server fetches no address and opens no file");
  if (comma == std::string_view::npos || !head.ends_with(";base64"))
    field.refuse("a data URL such as data:image/jpeg;base64,...");
  std::optional<std::string> bytes = from_base64(url.substr(comma + 1));
  if (!bytes) field.refuse("base64 after the comma");
  return std::move(*bytes);
}

}  // namespace

bool PixelSemaphore::acquire(std::int64_t pixels, const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  released_.wait(lock, stop, [&] { return pixels <= free_; });
  if (stop.stop_requested()) return false;
  free_ -= pixels;
  return true;
}

void PixelSemaphore::release(std::int64_t pixels) {
  const std::lock_guard lock(mutex_);
  free_ += pixels;
  released_.notify_all();
}

Image ImageReader::read_url(const JsonField& part, const JsonField& url, int budget) {
  const std::string text = url.string();
  encoded_bytes_ += text.size();
  return read(part, url, read_data_url(url, text), budget);
}

Image ImageReader::read_base64(const JsonField& part, const JsonField& data, int budget) {
  const std::string text = data.string();
  encoded_bytes_ += text.size();
  const std::optional<std::string> file = from_base64(text);
  if (!file) data.refuse("base64");
  return read(part, data, *file, budget);
}

Image ImageReader::read(const JsonField& part, const JsonField& source, std::string_view file,
                        int budget) {
  if (++count_ > limits::images)
    part.refuse(fmt::format("at most {} images in a request", limits::images));
  try {
    if (!shared_.has_mmproj) shared_.prepare_mmproj(disconnected_);
    shared_.has_mmproj = true;
    Image image = decode(file, budget);
    hold(image);
    return image;
  } catch (const QueueFull&) {
    throw;
  } catch (const hub::CompanionError& error) {
    throw HttpError(503, error.what());
  } catch (const Error& error) {
    source.fail(error.what());
  }
}

/// An image of one pixel is resized to megabytes, so the limit on bodies does not bound memory.
void ImageReader::hold(const Image& image) {
  tokens_ += image.tokens();
  if ((shared_.held_tokens += image.tokens()) > limits::held_image_tokens)
    throw QueueFull("too many images are waiting for an answer");
}

Image ImageReader::decode(std::string_view file, int budget) {
  struct Lease {
    PixelSemaphore& semaphore;
    std::int64_t pixels = 0;
    ~Lease() { semaphore.release(pixels); }
  } lease = {shared_.pixels};
  const codec::Bitmap bitmap = codec::decode(file, [&](std::int64_t pixels) {
    pixels_ += pixels;
    if (pixels_ > limits::image_pixels) {
      throw Error(fmt::format("the request's images are over the limit of {} million pixels",
                              limits::image_pixels / 1'000'000));
    }
    if (!lease.semaphore.acquire(pixels, disconnected_)) throw Error("the client has hung up");
    lease.pixels = pixels;
  });
  return {bitmap.width, bitmap.height, bitmap.rgb, budget};
}

}  // namespace carat::serve
