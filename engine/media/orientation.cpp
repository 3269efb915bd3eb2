// A camera stores pixels as its sensor lay, and notes in EXIF how to rotate them.
#include "engine/media/formats.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace carat::codec {

/// EXIF is a TIFF file: a byte order, and at 4 the offset of a directory. That is a count and then
/// entries, each a tag, a type, a length and a value.
int exif_orientation(std::string_view exif) {
  constexpr std::size_t entry_bytes = 12;
  constexpr std::uint32_t orientation_tag = 0x112;
  constexpr std::uint32_t long_type = 4;
  if (exif.starts_with(exif_label)) exif.remove_prefix(exif_label.size());
  const auto number = [&](std::size_t at, std::size_t size) {
    return number_at(exif, at, size, exif.starts_with("MM"));
  };
  const std::size_t directory = number(4, 4);
  for (std::size_t i = 0; i < number(directory, 2); ++i) {
    const std::size_t entry = directory + 2 + entry_bytes * i;
    if (number(entry, 2) != orientation_tag) continue;
    const std::uint32_t value = number(entry + 8, number(entry + 2, 2) == long_type ? 4 : 2);
    if (value >= 1 && value <= 8) return static_cast<int>(value);
  }
  return 1;
}

Bitmap upright(Stored stored) {
  Bitmap& from = stored.bitmap;
  const int orientation = stored.orientation;
  if (orientation == 1) return std::move(from);
  // The stored rows become columns; then left and right, and top and bottom, change places.
  const bool transposes = orientation >= 5;
  const bool mirrors = orientation % 4 >= 2;
  const bool flips = orientation % 4 == 3 || orientation % 4 == 0;

  Bitmap to = {from.width, from.height, std::vector<std::uint8_t>(from.rgb.size())};
  if (transposes) std::swap(to.width, to.height);
  std::uint8_t* corner = pixel_at(to, mirrors ? to.width - 1 : 0, flips ? to.height - 1 : 0);
  std::ptrdiff_t x_step = mirrors ? -3 : 3;
  std::ptrdiff_t y_step = (flips ? -3 : 3) * to.width;
  if (transposes) std::swap(x_step, y_step);

  constexpr int band = 16;  // columns, taken together so that both sides stay in the cache
  for (int left = 0; left < from.width; left += band) {
    const int columns = std::min(band, from.width - left);
    for (int y = 0; y < from.height; ++y) {
      const std::uint8_t* source = pixel_at(from, left, y);
      std::uint8_t* target = corner + left * x_step + y * y_step;
      for (int x = 0; x < columns; ++x) std::memcpy(target + x * x_step, source + 3 * x, 3);
    }
  }
  return to;
}

}  // namespace carat::codec
