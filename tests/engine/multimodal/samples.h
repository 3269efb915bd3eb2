// The inputs of tests/fixtures/vision/make.py, and what it stored for them.
#pragma once

#include <fmt/format.h>

#include "engine/multimodal/image_data.h"
#include "tests/engine/compare.h"
#include "tests/engine/models.h"

namespace carat::test {

/// More cells than any tiny twin's window, by default. The second is all but flat, which only the
/// right epsilon normalises rightly. The digest is not set.
inline ImageData sample_picture(int columns = 9, int rows = 6) {
  ImageData picture = {columns, rows, {}};
  for (std::int64_t y = 0; y < rows * ImageData::cell; ++y) {
    for (std::int64_t x = 0; x < columns * ImageData::cell; ++x) {
      const bool is_flat = x / ImageData::cell == 1 && y < ImageData::cell;
      for (int c = 0; c < 3; ++c) {
        const std::int64_t pattern = x * x / (7 + c) + y * (3 + 2 * c) + x * y / 29 + 91 * c;
        picture.rgb.push_back(is_flat ? 200 + (x + y) % 2 : pattern % 256);
      }
    }
  }
  return picture;
}

/// Where the tokens of `sample_picture()` start in `picture_prompt()`.
inline constexpr int picture_position = 11;

/// Text, then the twins' tokens that open, stand for and close a picture, then more text.
inline std::vector<Token> picture_prompt() {
  std::vector<Token> picture(sample_picture().tokens() + 2, 7);
  picture.front() = 5;
  picture.back() = 6;
  std::vector<Token> tokens = sample_tokens(24);
  tokens.insert(tokens.begin() + picture_position - 1, picture.begin(), picture.end());
  return tokens;
}

/// `stored_columns` of each vector, for a twin such as "tiny-e.BF16".
inline Floats stored_vectors(const std::string& twin, const ImageData& picture) {
  return read_fixture(fmt::format("vision/{}.{}x{}", twin, picture.columns, picture.rows));
}

/// The `stored_part` of the logits at every position of `picture_prompt()`, for a shape such as
/// "tiny-e" with F32 weights in both files.
inline Floats stored_picture_logits(const std::string& shape) {
  return read_fixture("vision/" + shape + ".logits");
}

}  // namespace carat::test
