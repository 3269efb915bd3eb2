#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "carat/image.h"

namespace carat {

/// What an Image holds: a grid of cells, each of which becomes a token.
struct ImageData {
  static constexpr int cell = 48;  ///< pixels along a side
  static constexpr int max_tokens = 1120;

  int columns = 0;
  int rows = 0;
  std::vector<std::uint8_t> rgb;
  std::array<std::uint32_t, 4> digest = {};  ///< of all the above, within this process

  int tokens() const { return columns * rows; }

  static const ImageData& of(const Image& image) { return *image.picture_; }
};

}  // namespace carat
