#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace carat {

struct Extent {
  int width = 0;
  int height = 0;
};

/// Resizes RGB pixels with the antialiased bicubic filter that the model was trained behind. It
/// rounds as torchvision does: weights to 16 bits, and pixels to 8 between the two passes.
/// The new width must be a multiple of 16.
std::vector<std::uint8_t> resize_bicubic(std::span<const std::uint8_t> rgb, Extent from, Extent to);

}  // namespace carat
