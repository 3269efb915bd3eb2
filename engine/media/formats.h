// The decoder of each format, and what the decoders share.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string_view>

#include "engine/media/decode.h"

namespace carat::codec {

/// Returns a black bitmap, or throws if the size is not allowed.
using Allocate = std::function<Bitmap(std::int64_t width, std::int64_t height)>;

/// Pixels as the file stores them.
struct Stored {
  Bitmap bitmap;
  int orientation = 1;  ///< EXIF's
};

/// What is wrong with a file; the caller adds its format.
class Flaw : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

inline constexpr const char* cut_short = "the file is cut short";

/// Whether a file begins with a signature, in which ? is any byte.
inline bool has_signature(std::string_view bytes, std::string_view signature) {
  const auto matches = [](char wanted, char found) { return wanted == '?' || wanted == found; };
  return std::ranges::equal(signature, bytes.substr(0, signature.size()), matches);
}

Stored decode_bmp(std::string_view bytes, const Allocate& allocate);
Stored decode_gif(std::string_view bytes, const Allocate& allocate);
Stored decode_jpeg(std::string_view bytes, const Allocate& allocate);
Stored decode_png(std::string_view bytes, const Allocate& allocate);
Stored decode_webp(std::string_view bytes, const Allocate& allocate);

/// What JPEG puts before EXIF data, and some writers of other formats too.
inline constexpr std::string_view exif_label = {"Exif\0\0", 6};

/// Returns the EXIF orientation, from 1 to 8. Data that is absent or damaged gives 1: no change.
int exif_orientation(std::string_view exif);

/// Rotates and mirrors the pixels as their orientation says.
Bitmap upright(Stored stored);

/// Composites `count` RGBA pixels on white, and writes them as RGB.
inline void composite_on_white(const std::uint8_t* rgba, std::size_t count, std::uint8_t* rgb) {
  for (; count > 0; --count, rgba += 4, rgb += 3) {
    for (int c = 0; c < 3; ++c) rgb[c] = 255 - ((255 - rgba[c]) * rgba[3] + 127) / 255;
  }
}

inline const std::uint8_t* as_unsigned(std::string_view bytes) {
  return reinterpret_cast<const std::uint8_t*>(bytes.data());
}

inline std::string_view as_chars(const std::uint8_t* bytes, std::size_t size) {
  return {reinterpret_cast<const char*>(bytes), size};
}

inline std::uint8_t* pixel_at(Bitmap& bitmap, std::size_t x, std::size_t y) {
  return bitmap.rgb.data() + 3 * (y * bitmap.width + x);
}

/// Reads an unsigned number of `size` bytes. Returns 0 if it runs past the end.
inline std::uint32_t number_at(std::string_view bytes, std::size_t at, std::size_t size,
                               bool is_big_endian = false) {
  if (at + size > bytes.size()) return 0;
  std::uint32_t number = 0;
  for (std::size_t i = 0; i < size; ++i)
    number = number << 8 | as_unsigned(bytes)[at + (is_big_endian ? i : size - 1 - i)];
  return number;
}

}  // namespace carat::codec
