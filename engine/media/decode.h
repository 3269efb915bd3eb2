// From the bytes of an image file to pixels, as Pillow would give them.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

namespace carat::codec {

/// Phones take up to 200 million.
constexpr std::int64_t max_pixels = 256'000'000;

struct Bitmap {
  int width = 0;
  int height = 0;
  std::vector<std::uint8_t> rgb;
};

/// Is told how many pixels a file declares, before they cost anything. It may wait or throw.
using Admit = std::function<void(std::int64_t pixels)>;

/// The first frame of a JPEG, PNG, WebP, GIF or BMP, upright and without its alpha. Throws for
/// anything else, and for a file that is cut, damaged or over the limit.
Bitmap decode(std::string_view bytes, const Admit& admit = {});

}  // namespace carat::codec
