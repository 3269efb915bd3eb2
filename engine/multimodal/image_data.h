// An image's pixels, and their resizing to what the vision encoder reads.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "carat/image.h"

namespace carat {

/// The pixels of an Image after resizing: a grid of square cells, each of which becomes a token.
struct ImageData {
  static constexpr int cell = 48;  ///< pixels along a side
  static constexpr std::size_t bytes_per_token = 3 * cell * cell;
  static constexpr int max_tokens = Image::budgets.back();

  int columns = 0;
  int rows = 0;
  std::vector<std::uint8_t> rgb;
  std::array<std::uint32_t, 4> digest = {};  ///< of the pixels and the grid; see digest_of

  int tokens() const { return columns * rows; }

  static const ImageData& of(const Image& image) { return *image.data_; }

  /// Returns an image of exactly these pixels. This sets the digest.
  Image into_image() && { return Image(std::move(*this)); }
};

struct Extent {
  int width = 0;
  int height = 0;
};

/// Resizes RGB pixels with the antialiased bicubic filter that the model was trained with. It
/// rounds as torchvision does: weights to 16 bits, and pixels to 8 between the two passes.
/// The new width must be a multiple of 16.
std::vector<std::uint8_t> resize_bicubic(std::span<const std::uint8_t> rgb, Extent from, Extent to);

}  // namespace carat
