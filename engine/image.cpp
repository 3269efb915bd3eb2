#include "carat/image.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <random>

#include "carat/error.h"
#include "engine/multimodal/image_data.h"
#include "engine/multimodal/resize.h"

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

/// The most cells that keep the shape. The order of the arithmetic is that of transformers, as it
/// decides sides that come out whole.
Extent grid_of_cells(Extent size, int budget) {
  const double area = static_cast<double>(size.width) * size.height;
  const double scale = std::sqrt(ImageData::cell * ImageData::cell * budget / area);
  const auto columns = static_cast<int>(scale * size.width / ImageData::cell);
  const auto rows = static_cast<int>(scale * size.height / ImageData::cell);
  if (rows == 0) return {std::min(size.width / size.height, budget), 1};
  if (columns == 0) return {1, std::min(size.height / size.width, budget)};
  return {columns, rows};
}

/// The seed is secret, so that nobody can make an image that the cache takes for another's.
std::array<std::uint32_t, 4> digest_of(const ImageData& picture) {
  static const std::uint64_t seed = [] {
    std::random_device device;
    return std::uniform_int_distribution<std::uint64_t>()(device);
  }();
  // The number of pixels and of columns settle that of rows.
  return std::bit_cast<std::array<std::uint32_t, 4>>(
      XXH3_128bits_withSeed(picture.rgb.data(), picture.rgb.size(), seed + picture.columns));
}

}  // namespace

Image::Image(int width, int height, std::span<const std::uint8_t> rgb, int budget) {
  const Extent size = {width, height};
  check_image(size, rgb.size(), budget);
  const auto [columns, rows] = grid_of_cells(size, budget);
  ImageData picture = {
      columns, rows,
      resize_bicubic(rgb, size, {ImageData::cell * columns, ImageData::cell * rows})};
  picture.digest = digest_of(picture);
  picture_ = std::make_shared<const ImageData>(std::move(picture));
}

int Image::tokens() const { return picture_->tokens(); }

}  // namespace carat
