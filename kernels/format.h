// How weights are stored: the block formats of GGUF, exactly as they lie in the file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace carat::kernels {

enum class Format : std::uint8_t { f32, f16, bf16, q4_0, q8_0, q6_k };

/// The bits of an IEEE half-precision number.
using Half = std::uint16_t;

//   byte j:  | high nibble: weight j + 16 | low nibble: weight j |     weight = scale * (nibble -
//   8)
struct BlockQ4_0 {
  Half scale;
  std::uint8_t nibbles[16];
};

//   weight j = scale * values[j]
struct BlockQ8_0 {
  Half scale;
  std::int8_t values[32];
};

// Two halves of 128 weights. In half h, for j in 0..31, with L = low + 64 h and H = high + 32 h:
//
//   weight     j + 0        j + 32            j + 64       j + 96
//   bits 0-3   L[j] & 15    L[j + 32] & 15    L[j] >> 4    L[j + 32] >> 4
//   bits 4-5   H[j] & 3     H[j] >> 2 & 3     H[j] >> 4 & 3    H[j] >> 6
//
//   weight i = scale * group_scales[i / 16] * (bits - 32)
struct BlockQ6_K {
  std::uint8_t low[128];
  std::uint8_t high[64];
  std::int8_t group_scales[16];
  Half scale;
};

struct FormatInfo {
  std::string_view name;
  int block_weights;
  int block_bytes;
};

constexpr FormatInfo format_info(Format format) {
  switch (format) {
    case Format::f32:
      return {"F32", 1, 4};
    case Format::f16:
      return {"F16", 1, 2};
    case Format::bf16:
      return {"BF16", 1, 2};
    case Format::q4_0:
      return {"Q4_0", 32, sizeof(BlockQ4_0)};
    case Format::q8_0:
      return {"Q8_0", 32, sizeof(BlockQ8_0)};
    case Format::q6_k:
      return {"Q6_K", 256, sizeof(BlockQ6_K)};
  }
  return {};
}

/// Both dimensions of every matrix are multiples of this, so no kernel has a ragged tail.
inline constexpr int dimension_multiple = 32;

/// A row-major matrix in host memory that somebody else owns. It maps `columns` inputs to `rows`
/// outputs.
struct Matrix {
  Format format = Format::f32;
  int rows = 0;
  int columns = 0;
  const std::byte* data = nullptr;

  constexpr std::size_t row_bytes() const {
    const FormatInfo info = format_info(format);
    return static_cast<std::size_t>(columns / info.block_weights) * info.block_bytes;
  }
  constexpr std::size_t bytes() const { return row_bytes() * rows; }
  constexpr const std::byte* row(int index) const { return data + row_bytes() * index; }
};

/// Norm weights in host memory that somebody else owns.
using Vector = std::span<const float>;

}  // namespace carat::kernels
