// Integer products for block formats: the loops, shared by every format and instruction set.
//
// The unit of work is a tile, as many consecutive blocks of 32 columns as a vector has lanes, with
// one block in each lane. A `Tiles` type says how an instruction set handles those of one format:
//
//   Weights, unpack(bytes)     a tile of one weight row, ready to multiply
//   Operand, round(floats)     a tile of one input row, as 8-bit integers
//   accumulate(...)            adds the products of some Weights and some Operands to their sums
//   rows, operands             how many of each its registers hold when both come from a cache
#pragma once

#include <cstring>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/dequantise.h"
#include "kernels/cpu/simd/rounding.h"

namespace carat::kernels::cpu {

template <class Isa, class Block, class Tiles>
class BlockProduct {
 public:
  static FormatKernels kernels() {
    return {Dequantise<Isa>::template row<Block>, operand_bytes, prepare, multiply};
  }

 private:
  using Floats = typename Isa::Floats;
  using Weights = typename Tiles::Weights;
  using Operand = typename Tiles::Operand;

  static constexpr int tile_columns = lanes<Isa> * rounding_block;
  static constexpr int tile_bytes = tile_columns / block_weights<Block> * sizeof(Block);
  /// Up to here, weights are multiplied as they arrive from memory; beyond, a panel pays.
  static constexpr int max_streamed_operands = 8;
  /// Far enough to cover the latency of memory and of the next page's address translation.
  static constexpr int prefetch_bytes = 4096;
  /// Keeps the operands in use within a third of a 32 KiB first-level cache.
  static constexpr int panel_tiles = 2048 / tile_columns;
  static_assert(sizeof(Weights) * panel_tiles * panel_rows <= panel_bytes);

  static int at_most(int value, int limit) { return value < limit ? value : limit; }
  static int count_tiles(int columns) { return (columns + tile_columns - 1) / tile_columns; }
  static std::size_t operand_bytes(int columns) { return sizeof(Operand) * count_tiles(columns); }

  [[gnu::flatten]] static void prepare(const float* input, int columns, std::byte* operand) {
    auto* tile = reinterpret_cast<Operand*>(operand);
    for (; columns >= tile_columns; columns -= tile_columns, input += tile_columns)
      *tile++ = Tiles::round(input);
    if (columns > 0) {
      float padded[tile_columns] = {};
      std::memcpy(padded, input, sizeof(float) * columns);
      *tile = Tiles::round(padded);
    }
  }

  /// The end of a row that is no whole number of tiles. Blocks of zero bytes weigh nothing.
  [[gnu::noinline]] static Weights unpack_tail(const ProductTask& task, const std::byte* bytes) {
    std::byte padded[tile_bytes] = {};
    std::memcpy(padded, bytes, task.weight_stride % tile_bytes);
    return Tiles::unpack(padded);
  }

  static Weights unpack_ahead(const std::byte* bytes, std::size_t distance) {
    for (int line = 0; line < tile_bytes; line += cache_line)
      __builtin_prefetch(bytes + distance + line);
    return Tiles::unpack(bytes);
  }

  static const Operand* operands(const ProductTask& task, int row) {
    return reinterpret_cast<const Operand*>(task.operands + row * task.operand_stride);
  }

  static void multiply(const ProductTask& task) {
    if (task.operand_rows <= max_streamed_operands) {
      with_constant<max_streamed_operands>(task.operand_rows,
                                           [&]<int Count>() { stream<Count>(task); });
      return;
    }
    const int tiles = count_tiles(task.columns);
    for (int row = 0; row < task.weight_rows; row += panel_rows) {
      for (int tile = 0; tile < tiles; tile += panel_tiles) {
        const Panel panel{row, at_most(task.weight_rows - row, panel_rows), tile,
                          at_most(tiles - tile, panel_tiles)};
        fill(task, panel);
        for_each_run<Tiles::operands>(task.operand_rows, [&]<int Count>(int first) {
          multiply_panel<Count>(task, panel, first);
        });
      }
    }
  }

  /// One pass over the weights where they lie. An operand's sums never depend on Count.
  template <int Count>
  [[gnu::flatten, gnu::noinline]] static void stream(const ProductTask& task) {
    const int whole_tiles = task.columns / tile_columns;
    const std::size_t stride = task.operand_stride / sizeof(Operand);
    for (int row = 0; row < task.weight_rows; ++row) {
      const std::byte* bytes = task.weights + row * task.weight_stride;
      const Operand* operand = operands(task, 0);
      Floats sums[Count][1][1];
      for (auto& sum : sums) sum[0][0] = Floats(0.0F);
      const auto add = [&](const Weights& weights) {
#pragma GCC unroll 8
        for (int i = 0; i < Count; ++i)
          Tiles::accumulate(&weights, operand + i * stride, 0, sums[i]);
      };
      for (int tile = 0; tile < whole_tiles; ++tile, ++operand, bytes += tile_bytes)
        add(unpack_ahead(bytes, prefetch_bytes));
      if (task.columns % tile_columns != 0) add(unpack_tail(task, bytes));
#pragma GCC unroll 8
      for (int i = 0; i < Count; ++i)
        task.output[i * task.output_stride + row] = sum_lanes<Isa>(sums[i][0][0]);
    }
  }

  /// A part of the matrix, unpacked in the order of use: [rows / Tiles::rows][tiles][Tiles::rows].
  struct Panel {
    int first_row;
    int rows;
    int first_tile;
    int tiles;
  };

  [[gnu::flatten]] static void fill(const ProductTask& task, const Panel& panel) {
    const int whole_tiles = task.columns / tile_columns;
    for (int row = 0; row < panel.rows; ++row) {
      Weights* weights = reinterpret_cast<Weights*>(task.panel) +
                         row / Tiles::rows * Tiles::rows * panel.tiles + row % Tiles::rows;
      for (int tile = panel.first_tile; tile < panel.first_tile + panel.tiles; ++tile) {
        const std::byte* bytes =
            task.weights + (panel.first_row + row) * task.weight_stride + tile * tile_bytes;
        *weights = tile < whole_tiles ? unpack_ahead(bytes, 4 * task.weight_stride)
                                      : unpack_tail(task, bytes);
        weights += Tiles::rows;
      }
    }
  }

  template <int Count>
  [[gnu::flatten, gnu::noinline]] static void multiply_panel(const ProductTask& task,
                                                             const Panel& panel, int first) {
    const std::size_t stride = task.operand_stride / sizeof(Operand);
    const Operand* operand = operands(task, first) + panel.first_tile;
    const auto* weights = reinterpret_cast<const Weights*>(task.panel);
    Floats lane_sums[panel_rows / Tiles::rows][Count][Tiles::rows];
    for (int group = 0; group < panel.rows / Tiles::rows; ++group) {
      auto& sums = lane_sums[group];
      for (int i = 0; i < Count; ++i) {
        for (Floats& sum : sums[i]) sum = Floats(0.0F);
      }
      for (int tile = 0; tile < panel.tiles; ++tile, weights += Tiles::rows)
        Tiles::accumulate(weights, operand + tile, stride, sums);
    }
    for (int i = 0; i < Count; ++i) {
      float* output = task.output + (first + i) * task.output_stride + panel.first_row;
      for (int row = 0; row < panel.rows; row += lanes<Isa>) {
        Floats rows[lanes<Isa>];
        for (int r = 0; r < lanes<Isa>; ++r)
          rows[r] = lane_sums[row / Tiles::rows + r / Tiles::rows][i][r % Tiles::rows];
        Floats totals = xsimd::haddp(rows);
        if (panel.first_tile > 0) totals += Floats::load_unaligned(output + row);
        totals.store_unaligned(output + row);
      }
    }
  }
};

}  // namespace carat::kernels::cpu
