// Reads single weights from a matrix row as it lies in the file. See kernels/format.h.
#pragma once

#include <type_traits>

#include "cuda/device/primitives.cuh"

namespace carat::cuda {

template <Format format>
using FormatConstant = std::integral_constant<Format, format>;

/// Calls `function` with the format as a compile-time constant.
template <class Function>
__device__ __forceinline__ void with_format(Format format, Function function) {
  switch (format) {
    case Format::f32:
      return function(FormatConstant<Format::f32>{});
    case Format::f16:
      return function(FormatConstant<Format::f16>{});
    case Format::bf16:
      return function(FormatConstant<Format::bf16>{});
    case Format::q4_0:
      return function(FormatConstant<Format::q4_0>{});
    case Format::q8_0:
      return function(FormatConstant<Format::q8_0>{});
    case Format::q6_k:
      return function(FormatConstant<Format::q6_k>{});
  }
}

__device__ inline float to_float(kernels::Half bits) { return __half2float(__ushort_as_half(bits)); }

template <Format format>
struct FileRow;

template <>
struct FileRow<Format::f32> {
  using Element = float;
  const Element* data;
  __device__ float weight(int column) const { return data[column]; }
};

template <>
struct FileRow<Format::f16> {
  using Element = kernels::Half;
  const Element* data;
  __device__ float weight(int column) const { return to_float(data[column]); }
};

template <>
struct FileRow<Format::bf16> {
  using Element = std::uint16_t;
  const Element* data;
  __device__ float weight(int column) const { return __uint_as_float(data[column] << 16U); }
};

template <>
struct FileRow<Format::q4_0> {
  using Element = kernels::BlockQ4_0;
  const Element* data;
  __device__ kernels::Half scale(int column) const { return data[column / 32].scale; }
  __device__ int integer(int column) const {
    return (data[column / 32].nibbles[column % 16] >> (column % 32 / 16 * 4) & 15) - 8;
  }
  __device__ float weight(int column) const { return to_float(scale(column)) * integer(column); }
};

template <>
struct FileRow<Format::q8_0> {
  using Element = kernels::BlockQ8_0;
  const Element* data;
  __device__ kernels::Half scale(int column) const { return data[column / 32].scale; }
  __device__ int integer(int column) const { return data[column / 32].values[column % 32]; }
  __device__ float weight(int column) const { return to_float(scale(column)) * integer(column); }
};

template <>
struct FileRow<Format::q6_k> {
  using Element = kernels::BlockQ6_K;
  const Element* data;
  __device__ kernels::Half scale(int column) const { return data[column / 256].scale; }
  __device__ std::int8_t group_scale(int column) const {
    return data[column / 256].group_scales[column % 256 / 16];
  }
  __device__ int integer(int column) const {
    const Element& block = data[column / 256];
    const int half = column % 256 / 128;
    const int quarter = column % 128 / 32;
    const int low = block.low[64 * half + column % 64] >> (quarter / 2 * 4) & 15;
    const int high = block.high[32 * half + column % 32] >> (2 * quarter) & 3;
    return (low | high << 4) - 32;
  }
  __device__ float weight(int column) const {
    return to_float(scale(column)) * group_scale(column) * integer(column);
  }
};

template <Format format>
__device__ FileRow<format> file_row(const std::byte* data) {
  return {reinterpret_cast<const typename FileRow<format>::Element*>(data)};
}

}  // namespace carat::cuda
