// Puts an instruction set's kernels together.
#pragma once

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/attention.h"
#include "kernels/cpu/simd/elementwise.h"
#include "kernels/cpu/simd/float_product.h"

namespace carat::kernels::cpu {

template <class Isa>
FormatKernels format_kernels(Format format) {
  switch (format) {
    case Format::f32:
      return FloatProduct<Isa, Format::f32>::kernels();
    case Format::f16:
      return FloatProduct<Isa, Format::f16>::kernels();
    case Format::bf16:
      return FloatProduct<Isa, Format::bf16>::kernels();
    case Format::q4_0:
      return Isa::template block_kernels<BlockQ4_0>();
    case Format::q8_0:
      return Isa::template block_kernels<BlockQ8_0>();
    case Format::q6_k:
      return Isa::template block_kernels<BlockQ6_K>();
  }
  return {};
}

/// A constant, so that none of an instruction set's code runs at start-up.
template <class Isa>
inline constexpr Kernels kernel_table = {
    .for_format = format_kernels<Isa>,
    .sum_of_squares = Elementwise<Isa>::sum_of_squares,
    .scale = Elementwise<Isa>::scale,
    .add = Elementwise<Isa>::add,
    .gate = Elementwise<Isa>::gate,
    .soft_cap = Elementwise<Isa>::soft_cap,
    .rotate = Elementwise<Isa>::rotate,
    .store = Attention<Isa>::store,
    .attend = Attention<Isa>::attend,
};

}  // namespace carat::kernels::cpu
