// Integer products for block formats: the loops, shared by every format and instruction set.
//
// A tile is as many blocks of 32 columns as a vector has lanes, one in each lane. A `Tiles` type
// says how an instruction set handles those of one format:
//
//   Weights, unpack(bytes)       consecutive blocks of a weight row, ready to multiply
//   Operand, round(floats)       consecutive blocks of an input row; all its members are vectors
//   add(weights, operand, sum)   multiplies lane by lane
//   add_lane(...)                multiplies one lane of the weights by every lane of some operands
//   transpose(...)               of a square of floats
//   store_totals(...)            sums the lanes of one vector for each stream
//   band                         how many operands add_lane has registers for
//
// A few rows of input are bound by memory, so each tile of weights is multiplied as it arrives.
// Many rows are bound by arithmetic, so the weights are unpacked once, into a panel, and the input
// is laid out a row a lane, which leaves nothing to sum across lanes:
//
//   few    [row][tile]             a lane is a block
//   many   [band][block][operand]  a lane is a row
#pragma once

#include <cstdint>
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

  static constexpr int width = lanes<Isa>;
  static constexpr int tile_columns = width * rounding_block;
  static constexpr int tile_bytes = tile_columns / block_weights<Block> * sizeof(Block);
  static constexpr int band_rows = Tiles::band * width;
  /// The operands that one tile of weights meets in one band.
  static constexpr int band_operands = Tiles::band * width;
  static constexpr int panel_tiles = panel_bytes / panel_rows / sizeof(Weights);
  /// In each stream; together they cover the latency of memory. Further ahead is slower.
  static constexpr int prefetch_bytes = 768;

  static int at_most(int value, int limit) { return value < limit ? value : limit; }
  static int runs_of(int run, int count) { return (count + run - 1) / run; }

  static std::size_t operand_bytes(int columns, int rows) {
    const int padded_rows = rows <= max_streamed_rows ? rows : runs_of(band_rows, rows) * band_rows;
    return sizeof(Operand) * runs_of(tile_columns, columns) * padded_rows;
  }

  [[gnu::flatten]] static void prepare(const float* input, int columns, int row, int rows,
                                       std::byte* prepared) {
    auto* operands = reinterpret_cast<Operand*>(prepared);
    const int tiles = runs_of(tile_columns, columns);
    float padded[tile_columns];
    for (int tile = 0; tile < tiles; ++tile, input += tile_columns) {
      if (const int left = columns - tile * tile_columns; left < tile_columns) {
        std::memset(padded, 0, sizeof padded);
        input = static_cast<float*>(std::memcpy(padded, input, sizeof(float) * left));
      }
      const Operand operand = Tiles::round(input);
      if (rows <= max_streamed_rows) {
        operands[row * tiles + tile] = operand;
        continue;
      }
      // The last row fills the spare lanes too, where stale bits could be slow subnormals.
      Operand* blocks = operands + (row / band_rows * tiles + tile) * band_operands;
      for (int lane = row % width; lane < (row == rows - 1 ? width : row % width + 1); ++lane)
        scatter(operand, lane, blocks + row % band_rows / width);
    }
  }

  /// Copies each block of a row to the same lane of that block's own operand.
  static void scatter(const Operand& operand, int lane, Operand* blocks) {
    constexpr int lane_bytes = sizeof(float);
    for (int block = 0; block < width; ++block) {
      const auto* from = reinterpret_cast<const std::byte*>(&operand) + block * lane_bytes;
      auto* to = reinterpret_cast<std::byte*>(blocks + block * Tiles::band) + lane * lane_bytes;
      for (std::size_t vector = 0; vector < sizeof(Operand); vector += sizeof(Floats))
        std::memcpy(to + vector, from + vector, lane_bytes);
    }
  }

  static void prefetch(const void* start, int bytes) {
    for (int line = 0; line < bytes; line += cache_line)
      __builtin_prefetch(static_cast<const std::byte*>(start) + line);
  }

  static Weights unpack_ahead(const std::byte* bytes, std::size_t distance) {
    prefetch(bytes + distance, tile_bytes);
    return Tiles::unpack(bytes);
  }

  /// The end of a row that is no whole number of tiles. Blocks of zero bytes weigh nothing.
  [[gnu::noinline]] static Weights unpack_tail(const ProductTask& task, const std::byte* bytes) {
    std::byte padded[tile_bytes] = {};
    std::memcpy(padded, bytes, task.weight_stride % tile_bytes);
    return Tiles::unpack(padded);
  }

  static void multiply(const ProductTask& task) {
    if (task.operand_rows <= max_streamed_rows) {
      with_constant<max_streamed_rows>(task.operand_rows, [&]<int Rows>() { stream<Rows>(task); });
      return;
    }
    const int tiles = runs_of(tile_columns, task.columns);
    const int tiles_at_once = runs_of(runs_of(panel_tiles, tiles), tiles);
    for (int row = 0; row < task.weight_rows; row += panel_rows) {
      for (int tile = 0; tile < tiles; tile += tiles_at_once) {
        multiply_panel(task, {row, at_most(task.weight_rows - row, panel_rows), tile,
                              at_most(tiles - tile, tiles_at_once)});
      }
    }
  }

  /// One pass over the weights where they lie, a row of each stream at a time. The sums of an input
  /// row never depend on how many Rows there are.
  template <int Rows>
  [[gnu::flatten, gnu::noinline]] static void stream(const ProductTask& task) {
    const int whole_tiles = task.columns / tile_columns;
    const int tiles = runs_of(tile_columns, task.columns);
    const int stream_rows = task.weight_rows / memory_streams;
    const std::size_t stream_bytes = stream_rows * task.weight_stride;
    for (int row = 0; row < stream_rows; ++row) {
      const std::byte* bytes = task.weights + row * task.weight_stride;
      const auto* operand = reinterpret_cast<const Operand*>(task.operands);
      Floats sums[Rows][memory_streams];
#pragma GCC unroll 32
      for (int i = 0; i < Rows * memory_streams; ++i)
        sums[i / memory_streams][i % memory_streams] = Floats(0.0F);
      const auto add = [&](const auto& unpack) {
#pragma GCC unroll 1
        for (int stream = 0; stream < memory_streams; ++stream) {
          const Weights weights = unpack(bytes + stream * stream_bytes);
#pragma GCC unroll 8
          for (int i = 0; i < Rows; ++i) Tiles::add(weights, operand[i * tiles], sums[i][stream]);
        }
      };
      for (int tile = 0; tile < whole_tiles; ++tile, ++operand, bytes += tile_bytes)
        add([](const std::byte* at) { return unpack_ahead(at, prefetch_bytes); });
      if (whole_tiles < tiles) add([&](const std::byte* at) { return unpack_tail(task, at); });
      for (int i = 0; i < Rows; ++i)
        Tiles::store_totals(sums[i], task.output + i * task.output_stride + row, stream_rows);
    }
  }

  /// A part of the matrix, unpacked in the order of use: [tiles][rows].
  struct Panel {
    int first_row;
    int rows;
    int first_tile;
    int tiles;
  };

  static void multiply_panel(const ProductTask& task, const Panel& panel) {
    fill(task, panel);
    for (int first = 0; first < task.operand_rows; first += band_rows) {
      Floats sums[panel_rows][Tiles::band];
      const int rows = at_most(task.operand_rows - first, band_rows);
      with_constant<Tiles::band>(runs_of(width, rows), [&]<int Count>() {
        multiply_band<Count>(task, panel, first / band_rows, sums);
      });
      write_band(task, panel, first, rows, sums);
    }
  }

  [[gnu::flatten]] static void fill(const ProductTask& task, const Panel& panel) {
    const int whole_tiles = task.columns / tile_columns;
    for (int row = 0; row < panel.rows; ++row) {
      Weights* weights = reinterpret_cast<Weights*>(task.panel) + row;
      for (int tile = panel.first_tile; tile < panel.first_tile + panel.tiles; ++tile) {
        const std::byte* bytes =
            task.weights + (panel.first_row + row) * task.weight_stride + tile * tile_bytes;
        *weights = tile < whole_tiles ? unpack_ahead(bytes, 4 * task.weight_stride)
                                      : unpack_tail(task, bytes);
        weights += panel.rows;
      }
    }
  }

  /// One tile of the band's operands, 15 KiB, stays in the first-level cache while the panel's rows
  /// pass by, and each row fetches a share of the next.
  template <int Count>
  [[gnu::flatten, gnu::noinline]] static void multiply_band(const ProductTask& task,
                                                            const Panel& panel, int band,
                                                            Floats (*sums)[Tiles::band]) {
    constexpr int share = sizeof(Operand) * band_operands / panel_rows;
    const int band_stride = runs_of(tile_columns, task.columns) * band_operands;
    const Operand* first = reinterpret_cast<const Operand*>(task.operands) + band * band_stride +
                           panel.first_tile * band_operands;
    const auto* weights = reinterpret_cast<const Weights*>(task.panel);
    for (int tile = 0; tile < panel.tiles; ++tile) {
      const Operand* operands = first + tile * band_operands;
      const Operand* next = tile + 1 < panel.tiles ? operands + band_operands : first + band_stride;
      for (int row = 0; row < panel.rows; ++row, ++weights) {
        prefetch(reinterpret_cast<const std::byte*>(next) + row * share, share);
        prefetch(weights + 1, sizeof(Weights));
        Floats row_sums[Count];
#pragma GCC unroll 8
        for (int i = 0; i < Count; ++i) row_sums[i] = tile == 0 ? Floats(0.0F) : sums[row][i];
#pragma GCC unroll 1
        for (int block = 0; block < width; ++block)
          Tiles::add_lane(*weights, block, operands + block * Tiles::band, row_sums);
#pragma GCC unroll 8
        for (int i = 0; i < Count; ++i) sums[row][i] = row_sums[i];
      }
    }
  }

  [[gnu::flatten]] static void write_band(const ProductTask& task, const Panel& panel, int first,
                                          int rows, const Floats (*sums)[Tiles::band]) {
    for (int start = 0; start < rows; start += width) {
      for (int row = 0; row < panel.rows; row += width) {
        Floats square[width];
        Tiles::transpose(&sums[row][start / width], Tiles::band, square);
        float* output = task.output + (first + start) * task.output_stride + panel.first_row + row;
        for (int i = 0; i < at_most(rows - start, width); ++i, output += task.output_stride) {
          if (panel.first_tile > 0) square[i] += Floats::load_unaligned(output);
          square[i].store_unaligned(output);
        }
      }
    }
  }
};

}  // namespace carat::kernels::cpu
