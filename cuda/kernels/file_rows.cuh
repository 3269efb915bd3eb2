// Reads single weights from a matrix row as it lies in the file. See kernels/blocks.h.
#pragma once

#include <type_traits>

#include "cuda/kernels/primitives.cuh"

namespace carat::cuda {

using kernels::Asymmetric;
using kernels::BlockOf;
using kernels::Grouped;
using kernels::OnGrid;
using kernels::Quantised;
using kernels::ScaledByExponent;

template <Format format>
using FormatConstant = std::integral_constant<Format, format>;

/// Calls `function` with the format as a compile-time constant.
template <class Function, std::size_t index = 0>
__device__ __forceinline__ void with_format(Format format, const Function& function) {
  constexpr auto candidate = static_cast<Format>(index);
  if constexpr (index + 1 < kernels::format_count) {
    if (format != candidate) return with_format<Function, index + 1>(format, function);
  }
  function(FormatConstant<candidate>{});
}

__device__ inline float to_float(kernels::Half bits) {
  return __half2float(__ushort_as_half(bits));
}

/// The GPU's copy of a grid. At 8 KiB or less, it stays in the L1 cache.
template <class Block>
static __device__ const kernels::GridMagnitudes<Block> device_grid =
    kernels::grid_magnitudes<Block>;

template <Format format>
struct FileRow {
  using Block = BlockOf<format>;
  static constexpr unsigned block_weights = Block::coding.weights;
  static constexpr unsigned group_weights = Block::coding.group;

  const std::byte* data;

  __device__ const Block& block(int column) const {
    return reinterpret_cast<const Block*>(data)[column / block_weights];
  }
  __device__ static int group(int column) { return column % block_weights / group_weights; }

  __device__ float weight(int column) const {
    const Block& from = block(column);
    if constexpr (format == Format::f32) {
      return from.value;
    } else if constexpr (format == Format::f16) {
      return to_float(from.value);
    } else if constexpr (format == Format::bf16) {
      return __uint_as_float(from.value << 16U);
    } else {
      float value = kernels::block_scale(from, [](kernels::Half bits) { return to_float(bits); }) *
                    kernels::group_scale(from, group(column)) * level(from, column % block_weights);
      if constexpr (Asymmetric<Block>)
        value += to_float(from.offset) * kernels::group_offset(from, group(column));
      return value;
    }
  }

 private:
  __device__ static int level(const Block& from, int i) {
    if constexpr (OnGrid<Block>) {
      return kernels::level(from, i, device_grid<Block>);
    } else {
      return kernels::level(from, i);
    }
  }
};

}  // namespace carat::cuda
