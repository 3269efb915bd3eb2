#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "carat/image.h"

namespace carat {

/// The pixels of an Image after resizing: a grid of square cells, each of which becomes a token.
struct ImageData {
  static constexpr int cell = 48;  ///< pixels along a side
  static constexpr int max_tokens = Image::budgets.back();

  int columns = 0;
  int rows = 0;
  std::vector<std::uint8_t> rgb;
  std::array<std::uint32_t, 4> digest = {};  ///< of the pixels and the grid; see digest_of

  int tokens() const { return columns * rows; }

  static const ImageData& of(const Image& image) { return *image.data_; }

  void move_into(Image& image) && {
    image.tokens_ = tokens();
    image.data_ = std::make_shared<const ImageData>(std::move(*this));
  }
};

}  // namespace carat
