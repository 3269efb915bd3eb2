// Decodes an image file to the pixels that Pillow would give.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

namespace carat::codec {

/// A phone's camera takes up to 200 million.
constexpr std::int64_t max_pixels = 256'000'000;

struct Bitmap {
  int width = 0;
  int height = 0;
  std::vector<std::uint8_t> rgb;
};

/// Receives the number of pixels that a file declares, before they are allocated. It may wait or
/// throw.
using Admit = std::function<void(std::int64_t pixels)>;

/// The first frame of a JPEG, PNG, WebP, GIF or BMP, upright and composited on white. Throws
/// for any other format, and for a file that is damaged, over the limit or cut within that frame.
Bitmap decode(std::string_view bytes, const Admit& admit = {});

}  // namespace carat::codec
