#include "examples/carat/server/media.h"

#include <fmt/format.h>

#include <optional>

#include "carat/media.h"
#include "carat/scheduler.h"
#include "engine/hub/hub.h"
#include "engine/text/base64.h"
#include "examples/carat/cli/strings.h"
#include "examples/carat/server/http.h"

namespace carat::serve {
namespace {

/// The media type is ignored, since the content tells the format. Errors give `type` as an example.
std::string read_data_url(const JsonField& field, std::string_view url, std::string_view type) {
  const std::size_t comma = url.find(',');
  const std::string head = cli::lower_case(url.substr(0, comma));
  if (!head.starts_with("data:"))
    field.refuse("a data URL: the server fetches no address and opens no file");
  if (comma == std::string_view::npos || !head.ends_with(";base64"))
    field.refuse(fmt::format("a data URL such as data:{};base64,...", type));
  std::optional<std::string> bytes = from_base64(url.substr(comma + 1));
  if (!bytes) field.refuse("base64 after the comma");
  return std::move(*bytes);
}

std::string read_bare_base64(const JsonField& field, std::string_view text) {
  std::optional<std::string> bytes = from_base64(text);
  if (!bytes) field.refuse("base64");
  return std::move(*bytes);
}

/// Gives back what it has acquired of a semaphore.
class SemaphoreLease {
 public:
  explicit SemaphoreLease(WeightedSemaphore& semaphore) : semaphore_(semaphore) {}
  SemaphoreLease(const SemaphoreLease&) = delete;
  SemaphoreLease& operator=(const SemaphoreLease&) = delete;
  ~SemaphoreLease() { semaphore_.release(units_); }

  void acquire(std::int64_t units, const std::stop_token& disconnected) {
    if (!semaphore_.acquire(units, disconnected)) throw client_hung_up();
    units_ += units;
  }

 private:
  WeightedSemaphore& semaphore_;
  std::int64_t units_ = 0;
};

}  // namespace

bool WeightedSemaphore::acquire(std::int64_t units, const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  released_.wait(lock, stop, [&] { return units <= free_; });
  if (stop.stop_requested()) return false;
  free_ -= units;
  return true;
}

void WeightedSemaphore::release(std::int64_t units) {
  const std::lock_guard lock(mutex_);
  free_ += units;
  released_.notify_all();
}

/// Returns what `decode` does, if the request may have one more file and the model can take it.
template <typename Decode>
auto MediaReader::admit(cli::MediaKind kind, const JsonField& part, const JsonField& source,
                        const Decode& decode) {
  if (++count_ > limits::media_files)
    part.refuse(fmt::format("at most {} images and clips in a request", limits::media_files));
  try {
    std::atomic<bool>& is_ready =
        kind == cli::MediaKind::image ? shared_.is_ready_for_images : shared_.is_ready_for_audio;
    if (!is_ready) shared_.prepare_mmproj(kind, disconnected_);
    is_ready = true;
    return decode();
  } catch (const QueueFull&) {
    throw;
  } catch (const hub::CompanionError& error) {
    throw HttpError(503, error.what());
  } catch (const Error& error) {
    if (disconnected_.stop_requested()) throw client_hung_up();
    source.fail(error.what());
  }
}

Image MediaReader::read_image_url(const JsonField& part, const JsonField& url, int budget) {
  const std::string file = read_data_url(url, read_encoded(url), "image/jpeg");
  return admit(cli::MediaKind::image, part, url, [&] { return decode_image(file, budget); });
}

Image MediaReader::read_image_base64(const JsonField& part, const JsonField& data, int budget) {
  const std::string file = read_bare_base64(data, read_encoded(data));
  return admit(cli::MediaKind::image, part, data, [&] { return decode_image(file, budget); });
}

Audio MediaReader::read_audio(const JsonField& part, const JsonField& data) {
  const std::string text = read_encoded(data);
  const bool is_url = text.find(':') != std::string::npos;  // which base64 never has
  const std::string file =
      is_url ? read_data_url(data, text, "audio/wav") : read_bare_base64(data, text);
  return admit(cli::MediaKind::audio, part, data, [&] { return decode_audio(file); });
}

Audio MediaReader::read_audio_file(const JsonField& field, std::string_view file) {
  return admit(cli::MediaKind::audio, field, field, [&] { return decode_audio(file); });
}

std::string MediaReader::read_encoded(const JsonField& field) {
  std::string text = field.string();
  encoded_bytes_ += text.size();
  return text;
}

Image MediaReader::decode_image(std::string_view file, int budget) {
  SemaphoreLease lease(shared_.decoding_pixels);
  const codec::Bitmap bitmap = codec::decode(file, [&](std::int64_t pixels) {
    pixels_ += pixels;
    if (pixels_ > limits::image_pixels) {
      throw Error(fmt::format("the request's images are over the limit of {} million pixels",
                              limits::image_pixels / 1'000'000));
    }
    lease.acquire(pixels, disconnected_);
  });
  Image image(bitmap.width, bitmap.height, bitmap.rgb, budget);
  constexpr std::size_t bytes_per_token = 48 * 48 * 3;
  hold(image.tokens() * bytes_per_token);
  return image;
}

Audio MediaReader::decode_audio(std::string_view file) {
  SemaphoreLease lease(shared_.decoding_clips);
  lease.acquire(1, disconnected_);
  Audio clip = media::decode_audio(file);
  seconds_ += clip.seconds();
  if (seconds_ > 60 * limits::audio_minutes) {
    throw Error(fmt::format("the request's clips are over the limit of {} minutes in all",
                            limits::audio_minutes));
  }
  hold(clip.samples().size_bytes());
  return clip;
}

/// An image of one pixel is resized to megabytes, and an hour of silence compresses to almost
/// nothing, so the limit on bodies does not bound memory.
void MediaReader::hold(std::size_t bytes) {
  held_bytes_ += bytes;
  if ((shared_.held_bytes += bytes) > limits::held_media_bytes)
    throw QueueFull("too many images and clips are waiting for an answer");
}

}  // namespace carat::serve
