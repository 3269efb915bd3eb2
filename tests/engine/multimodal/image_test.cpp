#include "carat/image.h"

#include <fstream>
#include <iterator>
#include <set>
#include <sstream>

#include "engine/multimodal/image_data.h"
#include "tests/support/catch.h"

namespace carat {
namespace {

using test::contains;

/// As in tests/fixtures/images/make.py.
std::vector<std::uint8_t> noise(std::uint32_t width, std::uint32_t height) {
  std::vector<std::uint8_t> rgb(std::size_t{3} * width * height);
  auto next = rgb.begin();
  for (std::uint32_t y = 0; y < height; ++y) {
    for (std::uint32_t x = 0; x < width; ++x) {
      *next++ = (x / 3 + y / 2) % 2 * 255;
      *next++ = (x * 7919 + y * 104729 + x * y) * 2654435761U >> 24;
      *next++ = (x / 21 + y / 16) % 2 * 255;
    }
  }
  return rgb;
}

TEST_CASE("an image is stretched to the very pixels that transformers gives the model") {
  std::ifstream cases(CARAT_SOURCE_DIR "/tests/fixtures/images/stretches.txt");
  int count = 0;
  for (std::string line; std::getline(cases, line); ++count) {
    std::istringstream numbers(line);
    const auto next = [&] {
      int number = 0;
      numbers >> number;
      return number;
    };
    const int width = next();
    const int height = next();
    const int budget = next();
    CAPTURE(width, height, budget);
    const Image image(width, height, noise(width, height), budget);
    const ImageData& picture = ImageData::of(image);
    REQUIRE(picture.columns * ImageData::cell == next());
    REQUIRE(picture.rows * ImageData::cell == next());
    CHECK(image.tokens() <= budget);

    const std::vector<int> expected(std::istream_iterator<int>(numbers), {});
    std::vector<int> found(expected.size());
    for (std::size_t i = 0; i < found.size(); ++i)
      found[i] = picture.rgb[i * (picture.rgb.size() - 1) / (found.size() - 1)];
    CHECK(found == expected);
  }
  CHECK(count == 10);
}

TEST_CASE("the narrowest images stay within their budget, and a flat one stays flat") {
  const std::vector<std::uint8_t> line(3 * Image::max_side, 200);
  for (const int budget : Image::budgets) {
    for (const Image& image :
         {Image(Image::max_side, 1, line, budget), Image(1, Image::max_side, line, budget)}) {
      CHECK(image.tokens() == budget);
      const auto [least, most] = std::ranges::minmax(ImageData::of(image).rgb);
      CHECK((least == 200 && most == 200));
    }
  }
}

TEST_CASE("a digest follows the pixels, the grid and the budget") {
  const auto digest = [](const Image& image) { return ImageData::of(image).digest; };
  const std::vector<std::uint8_t> black(3 * 40 * 30);
  std::vector<std::uint8_t> speck = black;
  speck.back() = 1;
  CHECK(digest({40, 30, black}) == digest({40, 30, black}));
  CHECK(std::set{digest({40, 30, black}), digest({40, 30, speck}), digest({30, 40, black}),
                 digest({40, 30, black, 70})}
            .size() == 4);
}

TEST_CASE("a bad size or budget is refused") {
  const std::vector<std::uint8_t> rgb(12);
  CHECK_THROWS_WITH(Image(0, 2, {}), contains("sides of 1 to 65535 pixels, found 0 x 2"));
  CHECK_THROWS_WITH(Image(-2, -2, rgb), contains("found -2 x -2"));
  CHECK_THROWS_WITH(Image(1, 65536, rgb), contains("found 1 x 65536"));
  CHECK_THROWS_WITH(Image(3, 1, rgb), "expected 9 bytes for an RGB image of 3 x 1, found 12");
  CHECK_THROWS_WITH(Image(2, 2, rgb, 100), contains("one of 70, 140, 280, 560, 1120"));
}

}  // namespace
}  // namespace carat
