#include <cstring>
#include <fstream>
#include <iterator>

#include "tests/kernels/reference.h"
#include "tests/support/catch.h"

namespace carat::kernels::test {
namespace {

// The reference of every other test reads the formats' descriptions, so they are pinned here.
TEST_CASE("each block format means what the gguf package takes it to", "[blocks]") {
  constexpr int weights = 512;
  for (const FormatInfo& info : formats) {
    if (!info.quantised()) continue;
    CAPTURE(info.name);
    std::ifstream file(CARAT_SOURCE_DIR "/tests/fixtures/blocks/" + std::string(info.name) + ".bin",
                       std::ios::binary);
    const std::vector<char> bytes(std::istreambuf_iterator<char>(file), {});
    const Matrix blocks{info.format, 1, weights, std::as_bytes(std::span(bytes)).data()};
    REQUIRE(bytes.size() == blocks.bytes() + sizeof(float) * weights);
    const Table found = reference::dequantise(blocks);
    const Table expected = reference::dequantise({Format::f32, 1, weights, blocks.row(1)});
    for (int first = 0; first < weights; first += 32)
      CHECK(worst_row_error(found.column_range(first, 32), expected.column_range(first, 32)) <
            1e-6);
  }
}

}  // namespace
}  // namespace carat::kernels::test
