#include "carat/audio.h"

#include <cmath>

#include "carat/error.h"
#include "tests/support/catch.h"

namespace carat {
namespace {

constexpr int one_second = Audio::sample_rate;

std::vector<std::size_t> piece_sizes(const std::vector<float>& samples) {
  const Audio clip(samples);
  std::vector<std::size_t> sizes;
  const float* next = clip.samples().data();
  for (const Audio& piece : clip.pieces()) {
    CHECK(piece.samples().data() == next);
    next += sizes.emplace_back(piece.samples().size());
  }
  return sizes;
}

TEST_CASE("a long clip is divided at its pauses, and loses no sample") {
  using Sizes = std::vector<std::size_t>;
  CHECK(piece_sizes(std::vector(30 * one_second, 0.5F)) == Sizes{30 * one_second});
  CHECK(piece_sizes(std::vector(30 * one_second + 1, 0.5F)) ==
        Sizes{29 * one_second, one_second + 1});

  std::vector<float> speech(70 * one_second, 0.5F);
  for (const int pause : {10, 27, 53})
    std::fill_n(speech.begin() + pause * one_second - 1280, 2560, 0.01F);
  CHECK(piece_sizes(speech) == Sizes{27 * one_second, 26 * one_second, 17 * one_second});
}

TEST_CASE("a clip that is empty, too long or not finite is refused") {
  using test::contains;
  CHECK_THROWS_WITH(Audio(std::vector<float>()), contains("empty"));
  CHECK_THROWS_WITH(Audio(std::vector<float>{0, NAN}), contains("sample 1"));
  CHECK_THROWS_WITH(Audio(std::vector<float>(Audio::max_seconds * one_second + 1)),
                    contains("at most 3600 seconds, found 3601"));
}

}  // namespace
}  // namespace carat
