#include "carat/image.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "carat/error.h"
#include "engine/kv/prefix_cache.h"
#include "engine/multimodal/image_data.h"

namespace carat {
namespace {

void check_image(Extent size, std::size_t bytes, int budget) {
  if (std::min(size.width, size.height) < 1 ||
      std::max(size.width, size.height) > Image::max_side) {
    throw Error(fmt::format("expected an image with sides of 1 to {} pixels, found {} x {}",
                            Image::max_side, size.width, size.height));
  }
  if (const std::size_t expected = std::size_t{3} * size.width * size.height; bytes != expected) {
    throw Error(fmt::format("expected {} bytes for an RGB image of {} x {}, found {}", expected,
                            size.width, size.height, bytes));
  }
  if (std::ranges::count(Image::budgets, budget) == 0) {
    throw Error(fmt::format("expected one of {} as an image's budget of tokens, found {}",
                            fmt::join(Image::budgets, ", "), budget));
  }
}

/// Returns the largest grid within the budget that keeps the aspect ratio. The arithmetic is in the
/// same order as in transformers, since its rounding decides a side that comes out whole.
Extent grid_of_cells(Extent size, int budget) {
  const double area = static_cast<double>(size.width) * size.height;
  const double scale = std::sqrt(ImageData::cell * ImageData::cell * budget / area);
  const auto columns = static_cast<int>(scale * size.width / ImageData::cell);
  const auto rows = static_cast<int>(scale * size.height / ImageData::cell);
  if (rows == 0) return {std::min(size.width / size.height, budget), 1};
  if (columns == 0) return {1, std::min(size.height / size.width, budget)};
  return {columns, rows};
}

/// The number of pixels and that of columns settle that of rows.
Digest digest_of_pixels(const ImageData& image) {
  return digest_of(std::as_bytes(std::span(image.rgb)),
                   {static_cast<std::uint32_t>(image.columns)});
}

ImageData resized(Extent size, std::span<const std::uint8_t> rgb, int budget) {
  check_image(size, rgb.size(), budget);
  const auto [columns, rows] = grid_of_cells(size, budget);
  return {columns, rows,
          resize_bicubic(rgb, size, {ImageData::cell * columns, ImageData::cell * rows})};
}

}  // namespace

Image::Image(int width, int height, std::span<const std::uint8_t> rgb, int budget)
    : Image(resized({width, height}, rgb, budget)) {}

Image::Image(ImageData&& data) : tokens_(data.tokens()) {
  data.digest = digest_of_pixels(data);
  data_ = std::make_shared<const ImageData>(std::move(data));
}

}  // namespace carat
