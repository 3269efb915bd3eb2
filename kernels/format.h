// The list of weight formats, and views of weights in host memory.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <tuple>
#include <utility>

#include "kernels/blocks.h"

namespace carat::kernels {

// The two lists are in the same order. The most used formats come first, since dispatch on the GPU
// tries them in turn.
enum class Format : std::uint8_t {
  q4_0,
  q6_k,
  q4_k,
  q8_0,
  q5_k,
  f32,
  f16,
  bf16,
  q4_1,
  q5_0,
  q5_1,
  iq4_nl,
  iq4_xs,
  q3_k,
  q2_k,
  iq3_s,
  iq3_xxs,
  iq2_s,
  iq2_xs,
  iq2_xxs,
  mxfp4,
  tq2_0
};
using Blocks = std::tuple<BlockQ4_0, BlockQ6_K, BlockQ4_K, BlockQ8_0, BlockQ5_K, ElementF32,
                          ElementF16, ElementBF16, BlockQ4_1, BlockQ5_0, BlockQ5_1, BlockIQ4_NL,
                          BlockIQ4_XS, BlockQ3_K, BlockQ2_K, BlockIQ3_S, BlockIQ3_XXS, BlockIQ2_S,
                          BlockIQ2_XS, BlockIQ2_XXS, BlockMXFP4, BlockTQ2_0>;
// clang-format on

inline constexpr std::size_t format_count = std::tuple_size_v<Blocks>;

template <Format format>
using BlockOf = std::tuple_element_t<static_cast<std::size_t>(format), Blocks>;

/// Returns an array, indexed by Format, of `make.operator()<Block>()`.
template <class Make>
constexpr auto format_table(Make make) {
  return [&]<std::size_t... Index>(std::index_sequence<Index...>) {
    return std::array{make.template operator()<std::tuple_element_t<Index, Blocks>>()...};
  }
  (std::make_index_sequence<format_count>());
}

struct FormatInfo : Coding {
  Format format;
  int block_bytes;
  bool asymmetric;

  constexpr bool quantised() const { return weights > 1; }
};

inline constexpr std::array<FormatInfo, format_count> formats = [] {
  auto list = format_table([&]<class Block>() {
    return FormatInfo{Block::coding, {}, sizeof(Block), Asymmetric<Block>};
  });
  for (std::size_t i = 0; i < list.size(); ++i) list[i].format = static_cast<Format>(i);
  return list;
}();

constexpr const FormatInfo& format_info(Format format) {
  return formats[static_cast<std::size_t>(format)];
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
    const FormatInfo& info = format_info(format);
    return static_cast<std::size_t>(columns / info.weights) * info.block_bytes;
  }
  constexpr std::size_t bytes() const { return row_bytes() * rows; }
  constexpr const std::byte* row(int index) const { return data + row_bytes() * index; }
  constexpr Matrix row_range(int first, int count) const {
    return {format, count, columns, row(first)};
  }
};

/// Norm weights in host memory that somebody else owns.
using Vector = std::span<const float>;

}  // namespace carat::kernels
