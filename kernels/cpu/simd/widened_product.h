// The product for a block format where an instruction set has no integer kernel for it: the input
// is rounded as those kernels round it, and both sides are multiplied as floats.
#pragma once

#include "kernels/cpu/simd/dequantise.h"
#include "kernels/cpu/simd/float_product.h"
#include "kernels/cpu/simd/rounding.h"

namespace carat::kernels::cpu {

template <class Isa, class Block>
class WidenedProduct {
 public:
  static FormatKernels kernels() { return {dequantise, Product::operand_bytes, prepare, multiply}; }

 private:
  using Floats = typename Isa::Floats;
  using Product = FloatProduct<Isa, Format::f32>;
  static constexpr auto dequantise = Dequantise<Isa>::template row<Block>;
  /// A panel of 16 KiB stays in the first-level cache.
  static constexpr int panel_columns = 256;

  [[gnu::flatten]] static void prepare(const float* input, int columns, int row, int /*rows*/,
                                       std::byte* operands) {
    auto* output = reinterpret_cast<float*>(operands + Product::operand_bytes(columns, row));
    for (int block = 0; block < columns; block += rounding_block) {
      const BlockScale scale = block_scale<Isa>(input + block);
      for (int i = block; i < block + rounding_block; i += lanes<Isa>) {
        const Floats steps = xsimd::nearbyint(Floats::load_unaligned(input + i) * scale.inverse);
        (steps * scale.step).store_unaligned(output + i);
      }
    }
  }

  static void multiply(const ProductTask& task) {
    for (int row = 0; row < task.weight_rows; row += product_rows) {
      for (int column = 0; column < task.columns; column += panel_columns)
        multiply_panel(task, row, column);
    }
  }

  static void multiply_panel(const ProductTask& task, int row, int column) {
    ProductTask part = task;
    part.weights = task.panel;
    part.weight_stride = sizeof(float) * panel_columns;
    part.weight_rows = product_rows;
    part.output += row;

    const int columns =
        task.columns - column < panel_columns ? task.columns - column : panel_columns;
    const std::byte* blocks = task.weights + column / block_weights<Block> * sizeof(Block);
    for (int r = 0; r < product_rows; ++r) {
      dequantise(blocks + (row + r) * task.weight_stride, columns,
                 reinterpret_cast<float*>(task.panel) + r * panel_columns);
    }
    Product::multiply_part(part, column, columns);
  }
};

}  // namespace carat::kernels::cpu
