// What the decoder of each format is given and gives.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string_view>

#include "engine/media/decode.h"

namespace carat::codec {

/// A black bitmap, if the size is allowed.
using Allocate = std::function<Bitmap(std::int64_t width, std::int64_t height)>;

/// Pixels as the file stores them.
struct Stored {
  Bitmap bitmap;
  int orientation = 1;  ///< EXIF's
};

/// What is wrong with a file; `decode` adds its format.
class Flaw : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

inline constexpr const char* cut_short = "the file is cut short";

Stored decode_bmp(std::string_view bytes, const Allocate& allocate);
Stored decode_gif(std::string_view bytes, const Allocate& allocate);
Stored decode_jpeg(std::string_view bytes, const Allocate& allocate);
Stored decode_png(std::string_view bytes, const Allocate& allocate);
Stored decode_webp(std::string_view bytes, const Allocate& allocate);

inline const std::uint8_t* as_unsigned(std::string_view bytes) {
  return reinterpret_cast<const std::uint8_t*>(bytes.data());
}

inline std::string_view as_chars(const std::uint8_t* bytes, std::size_t size) {
  return {reinterpret_cast<const char*>(bytes), size};
}

inline std::uint8_t* pixel_at(Bitmap& bitmap, std::size_t x, std::size_t y) {
  return bitmap.rgb.data() + 3 * (y * bitmap.width + x);
}

/// An unsigned number of `size` bytes. One past the end is 0.
inline std::uint32_t number_at(std::string_view bytes, std::size_t at, std::size_t size,
                               bool is_big_endian = false) {
  if (at + size > bytes.size()) return 0;
  std::uint32_t number = 0;
  for (std::size_t i = 0; i < size; ++i)
    number = number << 8 | as_unsigned(bytes)[at + (is_big_endian ? i : size - 1 - i)];
  return number;
}

}  // namespace carat::codec
