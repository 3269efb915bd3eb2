#include "examples/carat/server/images.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <optional>

#include "carat/scheduler.h"
#include "engine/hub/hub.h"
#include "examples/carat/cli/strings.h"
#include "examples/carat/server/exchange.h"
#include "examples/carat/server/limits.h"

namespace carat::serve {
namespace {

/// Takes either alphabet, with or without padding and line breaks.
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

/// The media type is passed over: the content tells the format.
std::string read_data_url(const Field& field, std::string_view url) {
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

int read_budget(const Field& field, int otherwise) {
  if (!field) return otherwise;
  const auto budget = std::ranges::find(Image::budgets, field.number());
  if (budget == Image::budgets.end())
    field.refuse(fmt::format("one of {}", fmt::join(Image::budgets, ", ")));
  return *budget;
}

int read_detail(const Field& field, int automatic) {
  const std::string detail = field.text_or("auto");
  if (detail == "low") return Image::budgets.front();
  if (detail == "high" || detail == "original") return Image::budgets.back();
  if (detail != "auto") field.refuse("one of 'auto', 'low', 'high', 'original'");
  return automatic;
}

}  // namespace

bool PixelPool::take(std::int64_t pixels, const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  returned_.wait(lock, stop, [&] { return pixels <= free_; });
  if (stop.stop_requested()) return false;
  free_ -= pixels;
  return true;
}

void PixelPool::give_back(std::int64_t pixels) {
  const std::lock_guard lock(mutex_);
  free_ += pixels;
  returned_.notify_all();
}

void ImageReader::set_budget(const Field& field) { budget_ = read_budget(field, budget_); }

Image ImageReader::read(const Field& image_url) {
  if (++count_ > limits::images)
    image_url.refuse(fmt::format("at most {} images in a request", limits::images));
  const bool is_bare = image_url.is_text();  // as some clients send it
  const Field field = is_bare ? image_url : image_url["url"];
  const int budget =
      is_bare ? budget_
              : read_budget(image_url["image_tokens"], read_detail(image_url["detail"], budget_));
  const std::string url = field.text();
  bytes_ += url.size();
  const std::string file = read_data_url(field, url);
  try {
    if (!sight_.is_prepared) sight_.prepare(gone_);
    sight_.is_prepared = true;
    Image image = decode(file, budget);
    hold(image);
    return image;
  } catch (const QueueFull&) {
    throw;
  } catch (const hub::CompanionError& error) {
    throw HttpError(503, error.what());
  } catch (const Error& error) {
    field.fail(error.what());
  }
}

/// A file of one pixel is enlarged to megabytes, so the size of the bodies bounds nothing.
void ImageReader::hold(const Image& image) {
  tokens_ += image.tokens();
  if ((sight_.held_tokens += image.tokens()) > limits::held_image_tokens)
    throw QueueFull("too many images are waiting for an answer");
}

Image ImageReader::decode(std::string_view file, int budget) {
  struct Loan {
    PixelPool& pool;
    std::int64_t pixels = 0;
    ~Loan() { pool.give_back(pixels); }
  } loan = {sight_.pixels};
  const codec::Bitmap bitmap = codec::decode(file, [&](std::int64_t pixels) {
    pixels_ += pixels;
    if (pixels_ > limits::image_pixels) {
      throw Error(fmt::format("the request's images are over the limit of {} million pixels",
                              limits::image_pixels / 1'000'000));
    }
    if (!loan.pool.take(pixels, gone_)) throw Error("the client has hung up");
    loan.pixels = pixels;
  });
  return {bitmap.width, bitmap.height, bitmap.rgb, budget};
}

}  // namespace carat::serve
