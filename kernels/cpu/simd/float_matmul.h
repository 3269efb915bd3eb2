// Matmul in f32, for weights in F32, F16 or BF16. With n lanes, each lane sums every n-th column.
#pragma once

#include <cstring>
#include <type_traits>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/vector.h"

namespace carat::kernels::cpu {

template <class Isa, class Element>
class FloatMatMul {
 public:
  static constexpr FormatKernels kernels() {
    return {dequantise, operand_bytes, prepare, multiply};
  }

 private:
  using Floats = typename Isa::Floats;
  static constexpr int step = lanes<Isa>;
  static constexpr int weight_bytes = sizeof(Element);
  /// Twelve sums, three operands and a weight fill sixteen registers. AVX-512 has twice as many.
  static constexpr int tile_rows = memory_streams;
  static constexpr int tile_operands = step == 16 ? 6 : 3;

  static Floats load(const std::byte* weights) {
    if constexpr (std::is_same_v<Element, ElementF32>) {
      return Floats::load_unaligned(reinterpret_cast<const float*>(weights));
    } else if constexpr (std::is_same_v<Element, ElementF16>) {
      return Isa::load_f16(reinterpret_cast<const Half*>(weights));
    } else {
      return Isa::load_bf16(reinterpret_cast<const Half*>(weights));
    }
  }

  static void dequantise(const std::byte* weights, int count, float* output) {
    for (int i = 0; i < count; i += step)
      load(weights + i * weight_bytes).store_unaligned(output + i);
  }

  static std::size_t operand_bytes(int columns, int rows) { return sizeof(float) * columns * rows; }

  static void prepare(const PrepareTask& task) {
    for (int i = 0; i < task.count; ++i) {
      std::memcpy(task.operands + operand_bytes(task.columns, task.first + i), task.inputs[i],
                  operand_bytes(task.columns, 1));
    }
  }

  [[gnu::flatten]] static void multiply(const MatMulTask& task) {
    constexpr int panel_steps = weight_row_multiple / tile_rows;
    for (int panel = 0; panel < task.weight_rows / tile_rows; panel += panel_steps) {
      for_each_run<tile_operands>(task.operand_rows, [&]<int Count>(int first) {
        for (int row = panel; row < panel + panel_steps; ++row)
          multiply_tile<Count>(task, row, first);
      });
    }
  }

  template <int Count>
  static void multiply_tile(const MatMulTask& task, int row, int first) {
    const std::byte* weights = task.weights + row * task.weight_stride;
    const std::size_t operand_stride = task.columns;
    const auto* operands = reinterpret_cast<const float*>(task.operands) + first * operand_stride;
    Floats sums[Count][tile_rows];
    for (int i = 0; i < Count; ++i) {
      for (int r = 0; r < tile_rows; ++r) sums[i][r] = Floats(0.0F);
    }
    const int stream_rows = task.weight_rows / tile_rows;
    const std::size_t stream_bytes = stream_rows * task.weight_stride;
    for (std::ptrdiff_t column = 0; column < task.columns; column += step) {
      Floats inputs[Count];
      for (int i = 0; i < Count; ++i)
        inputs[i] = Floats::load_unaligned(operands + i * operand_stride + column);
      for (int r = 0; r < tile_rows; ++r) {
        const Floats weight = load(weights + r * stream_bytes + column * weight_bytes);
        for (int i = 0; i < Count; ++i) sums[i][r] = fused<Isa>(weight, inputs[i], sums[i][r]);
      }
    }
    for (int i = 0; i < Count; ++i) {
      float* output = task.output + (first + i) * task.output_stride + row;
#pragma GCC unroll 4
      for (int r = 0; r < tile_rows; ++r, output += stream_rows)
        *output = sum_lanes<Isa>(sums[i][r]);
    }
  }
};

}  // namespace carat::kernels::cpu
