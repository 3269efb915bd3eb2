// Puts an instruction set's kernels together.
#pragma once

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/attention.h"
#include "kernels/cpu/simd/band_loops.h"
#include "kernels/cpu/simd/elementwise.h"
#include "kernels/cpu/simd/float_matmul.h"
#include "kernels/cpu/simd/quantised_matmul.h"

namespace carat::kernels::cpu {

template <class Isa, class Block>
constexpr FormatKernels format_kernels() {
  if constexpr (Quantised<Block>) {
    return QuantisedMatMul<Isa, Block>::kernels();
  } else {
    return FloatMatMul<Isa, Block>::kernels();
  }
}

/// A constant, so that none of an instruction set's code runs at start-up.
template <class Isa>
inline constexpr Kernels kernel_table = {
    .formats = format_table([]<class Block>() { return format_kernels<Isa, Block>(); }),
    .sum_of_squares = Elementwise<Isa>::sum_of_squares,
    .scale = Elementwise<Isa>::scale,
    .add = Elementwise<Isa>::add,
    .geglu = Elementwise<Isa>::geglu,
    .soft_cap = Elementwise<Isa>::soft_cap,
    .rope = Elementwise<Isa>::rope,
    .store = Attention<Isa>::store,
    .store_q8 = Attention<Isa>::store_q8,
    .widen_q8 = Attention<Isa>::widen_q8,
    .attend = Attention<Isa>::attend,
    .bands = encoder::BandLoops<Isa>::kernels(),
};

}  // namespace carat::kernels::cpu
