// Int8 matmul for the block formats: the loops that every format and instruction set share.
//
// Decode has a few rows of input and is bound by memory, so each tile of weights is multiplied as
// it arrives. Prefill has many rows and is bound by arithmetic, so the weights are unpacked once,
// into a panel, and the input is laid out with one row in each lane, which leaves nothing to sum
// across lanes:
//
//   few    [row][tile]             a lane is a block
//   many   [band][block][operand]  a lane is a row
#pragma once

#include <cstdint>
#include <cstring>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/tile_arithmetic.h"

namespace carat::kernels::cpu {
namespace {  // NOLINT(cert-dcl59-cpp): see eight.h

inline constexpr int tile_columns = tile_blocks * activation_block;

inline int at_most(int value, int limit) { return value < limit ? value : limit; }
inline int runs_of(int run, int count) { return (count + run - 1) / run; }

template <int Level = 1>
void prefetch(const void* start, int bytes) {
  for (int line = 0; line < bytes; line += cache_line)
    __builtin_prefetch(static_cast<const std::byte*>(start) + line, 0, 4 - Level);
}

/// A part of the matrix, unpacked in the order of use: [tiles][rows].
struct Panel {
  int first_row;
  int rows;
  int first_tile;
  int tiles;
};

/// The loops that see only unpacked tiles, which all the formats with one layout share.
template <class Isa, TileLayout layout>
class TileMatMul {
 public:
  using Eight = typename Isa::Eight;
  using Tiles = TileArithmetic<Isa, layout>;
  using Weights = typename Tiles::Weights;
  using RowOperand = typename Tiles::RowOperand;
  using BlockOperand = typename Tiles::BlockOperand;

  static constexpr int width = lanes<Isa>;
  using Floats = Simd<float, width>;
  using BandSums = Floats[Isa::band_vectors];

  static constexpr int band_rows = Isa::band_vectors * width;
  /// The operands that one tile of weights meets in one band.
  static constexpr int band_operands = Isa::band_vectors * tile_blocks;
  static constexpr int panel_tiles = panel_bytes / panel_rows / sizeof(Weights);

  static std::size_t operand_bytes(int columns, int rows) {
    const int padded_rows = rows <= max_streamed_rows ? rows : runs_of(band_rows, rows) * band_rows;
    return sizeof(RowOperand) * runs_of(tile_columns, columns) * padded_rows;
  }

  static void prepare(const PrepareTask& task) {
    const int tiles = runs_of(tile_columns, task.columns);
    for (int tile = 0; tile < tiles; ++tile) {
      if (task.rows <= max_streamed_rows) {
        auto* operands = reinterpret_cast<RowOperand*>(task.operands) + task.first * tiles + tile;
        for (int i = 0; i < task.count; ++i) quantise(task, i, tile, operands[i * tiles]);
        continue;
      }
      // Spare lanes are filled too, as stale bits could be slow subnormals.
      for (int first = 0; first < runs_of(width, task.count) * width; first += 8) {
        RowOperand rounded[8];
        for (int i = 0; i < 8; ++i)
          quantise(task, at_most(first + i, task.count - 1), tile, rounded[i]);
        const int row = task.first + first;
        auto* blocks = reinterpret_cast<BlockOperand*>(task.operands) +
                       (row / band_rows * tiles + tile) * band_operands;
        scatter(rounded, row % band_rows, blocks);
      }
    }
  }

  [[gnu::flatten, gnu::noinline]] static void quantise(const PrepareTask& task, int row, int tile,
                                                       RowOperand& operand) {
    const float* input = task.inputs[row] + tile * tile_columns;
    float padded[tile_columns];
    if (const int left = task.columns - tile * tile_columns; left < tile_columns) {
      std::memset(padded, 0, sizeof padded);
      input = static_cast<float*>(std::memcpy(padded, input, sizeof(float) * left));
    }
    prefetch(task.inputs[row] + (tile + 1) * tile_columns, sizeof padded);
    operand = Tiles::quantise(input);
  }

  /// Transposes eight rows, from `first` on in their band, into lanes of each block's operands.
  [[gnu::flatten]] static void scatter(const RowOperand (&rows)[8], int first,
                                       BlockOperand* blocks) {
    using Ints = typename Eight::Ints;
    constexpr int run = width < 8 ? width : 8;
#pragma GCC unroll 1
    for (std::size_t v = 0; v < sizeof(RowOperand) / sizeof(Ints); ++v) {
      Ints square[tile_blocks];
      load_square<Eight>(reinterpret_cast<const Ints*>(rows) + v, sizeof(RowOperand), square);
      for (int block = 0; block < tile_blocks; ++block) {
        for (int i = 0; i < 8; i += run) {
          auto* to =
              reinterpret_cast<float*>(blocks + block * Isa::band_vectors + (first + i) / width);
          std::memcpy(to + v * width + (first + i) % width,
                      reinterpret_cast<const float*>(&square[block]) + i, sizeof(float) * run);
        }
      }
    }
  }

  /// Multiplies a tile of each stream by `rows` operands that lie `stride` apart.
  template <int MaxRows>
  static void add_streams(const auto& tile_of, const RowOperand* operands, int rows, int stride,
                          typename Eight::Floats (&sums)[MaxRows][memory_streams]) {
    if constexpr (MaxRows == 1) {
      // Unrolled, a load instruction keeps to one stream, and Zen's prefetcher can learn its
      // stride.
#pragma GCC unroll 4
      for (int stream = 0; stream < memory_streams; ++stream)
        Tiles::add(tile_of(stream), *operands, sums[0][stream]);
    } else if constexpr (width == 16) {
      const typename Tiles::TwoTiles weights[] = {Tiles::join(tile_of(0), tile_of(1)),
                                                  Tiles::join(tile_of(2), tile_of(3))};
#pragma GCC unroll 1
      for (int i = 0; i < rows; ++i) Tiles::add(weights, operands[i * stride], sums[i]);
    } else {
#pragma GCC unroll 1
      for (int stream = 0; stream < memory_streams; ++stream) {
        const Weights weights = tile_of(stream);
#pragma GCC unroll 1
        for (int i = 0; i < rows; ++i) Tiles::add(weights, operands[i * stride], sums[i][stream]);
      }
    }
  }

  /// Sums the lanes of each stream's vector.
  static void store_totals(const typename Eight::Floats (&sums)[memory_streams], float* output,
                           std::size_t stride) {
    typename Eight::Floats lanes[memory_streams];
    transpose_halves(sums, lanes);
    const auto halves = with_bits_of<Pair<float>>((lanes[0] + lanes[1]) + (lanes[2] + lanes[3]));
    const auto totals = halves.low + halves.high;
    for (int stream = 0; stream < memory_streams; ++stream)
      output[stream * stride] = totals[stream];
  }

  [[gnu::noinline]] static void multiply_panel(const MatMulTask& task, const Panel& panel) {
    for (int first = 0; first < task.operand_rows; first += band_rows) {
      BandSums sums[panel_rows];
      const int rows = at_most(task.operand_rows - first, band_rows);
      for (int row = first; row < first + rows; ++row)
        prefetch(task.output + row * task.output_stride + panel.first_row,
                 sizeof(float) * panel_rows);
      with_constant<Isa::band_vectors>(runs_of(width, rows), [&]<int Count>() {
        multiply_band<Count>(task, panel, first / band_rows, sums);
      });
      write_band(task, panel, first, rows, sums);
    }
  }

  /// The prefill loop. One tile of the band's operands, 15 KiB, stays in the L1 cache while the
  /// panel's rows pass by, and each row prefetches a part of the next tile.
  template <int Count>
  [[gnu::flatten, gnu::noinline]] static void multiply_band(const MatMulTask& task,
                                                            const Panel& panel, int band,
                                                            BandSums* sums) {
    constexpr int rows = Isa::band_weight_rows;
    constexpr int share = sizeof(BlockOperand) * band_operands / panel_rows;
    const int band_stride = runs_of(tile_columns, task.columns) * band_operands;
    const auto* first = reinterpret_cast<const BlockOperand*>(task.operands) + band * band_stride +
                        panel.first_tile * band_operands;
    const auto* weights = reinterpret_cast<const Weights*>(task.panel);
    for (int tile = 0; tile < panel.tiles; ++tile) {
      const BlockOperand* operands = first + tile * band_operands;
      const auto* next = tile + 1 < panel.tiles ? operands + band_operands : first + band_stride;
      for (int row = 0; row < panel.rows; row += rows, weights += rows) {
        prefetch(reinterpret_cast<const std::byte*>(next) + row * share, rows * share);
        prefetch(weights + rows, rows * sizeof(Weights));
        Floats own[rows * Count];
#pragma GCC unroll 12
        for (int i = 0; i < rows * Count; ++i)
          own[i] = tile == 0 ? Floats{} : sums[row + i / Count][i % Count];
#pragma GCC unroll 1
        for (int block = 0; block < tile_blocks; ++block) {
          Tiles::template add_lane<rows, Count>(weights, block,
                                                operands + block * Isa::band_vectors, own);
        }
#pragma GCC unroll 12
        for (int i = 0; i < rows * Count; ++i) sums[row + i / Count][i % Count] = own[i];
      }
    }
  }

  /// Transposes the sums, eight by eight, into rows of output.
  [[gnu::flatten]] static void write_band(const MatMulTask& task, const Panel& panel, int first,
                                          int rows, const BandSums* sums) {
    using Floats8 = typename Eight::Floats;
    for (int start = 0; start < rows; start += 8) {
      for (int row = 0; row < panel.rows; row += 8) {
        typename Eight::Ints square[8];
        load_square<Eight>(reinterpret_cast<const float*>(sums[row]) + start, sizeof(BandSums),
                           square);
        float* output = task.output + (first + start) * task.output_stride + panel.first_row + row;
        for (int i = 0; i < at_most(rows - start, 8); ++i, output += task.output_stride) {
          auto values = with_bits_of<Floats8>(square[i]);
          if (panel.first_tile > 0) values = values + load_as<Floats8>(output);
          std::memcpy(output, &values, sizeof values);
        }
      }
    }
  }
};

/// The loops that read a format's blocks.
template <class Isa, class Block>
class QuantisedMatMul {
  using Shared = TileMatMul<Isa, layout_of<Block>()>;

 public:
  static constexpr FormatKernels kernels() {
    return {dequantise_blocks<Isa, Block>, Shared::operand_bytes, Shared::prepare, multiply};
  }

 private:
  using Tiles = typename Shared::Tiles;
  using Weights = typename Tiles::Weights;
  using RowOperand = typename Tiles::RowOperand;
  using Sums = typename Isa::Eight::Floats;

  static constexpr int tile_bytes = tile_columns / Block::coding.weights * sizeof(Block);
  /// The prefetch distance in each stream. Together the streams cover the latency of memory.
  static constexpr int prefetch_bytes = 1024;
  /// Arithmetic on several rows spaces the loads out, so more must wait in the second-level cache.
  static constexpr int far_prefetch_bytes = 2048;

  static Weights unpack_ahead(const std::byte* bytes, std::size_t distance) {
    prefetch(bytes + distance, tile_bytes);
    return Tiles::template unpack<Block>(bytes);
  }

  /// Unpacks the end of a row that is not a whole number of tiles. The padding has a scale of zero.
  [[gnu::noinline]] static Weights unpack_tail(const MatMulTask& task, const std::byte* bytes) {
    std::byte padded[tile_bytes] = {};
    std::memcpy(padded, bytes, task.weight_stride % tile_bytes);
    return Tiles::template unpack<Block>(padded);
  }

  static void multiply(const MatMulTask& task) {
    if (task.operand_rows == 1) return stream<1>(task);
    if (task.operand_rows <= max_streamed_rows) return stream<max_streamed_rows>(task);
    const int tiles = runs_of(tile_columns, task.columns);
    const int tiles_at_once = runs_of(runs_of(Shared::panel_tiles, tiles), tiles);
    for (int row = 0; row < task.weight_rows; row += panel_rows) {
      for (int tile = 0; tile < tiles; tile += tiles_at_once) {
        const Panel panel = {row, at_most(task.weight_rows - row, panel_rows), tile,
                             at_most(tiles - tile, tiles_at_once)};
        fill(task, panel);
        Shared::multiply_panel(task, panel);
      }
    }
  }

  /// The decode loop: one pass over the weights in the mapped file, with a row of each memory
  /// stream at a time. The sums of an input row never depend on how many other rows there are.
  template <int MaxRows>
  [[gnu::flatten, gnu::noinline]] static void stream(const MatMulTask& task) {
    const int whole_tiles = task.columns / tile_columns;
    const int tiles = runs_of(tile_columns, task.columns);
    const int rows = MaxRows == 1 ? 1 : task.operand_rows;
    const int stream_rows = task.weight_rows / memory_streams;
    const std::size_t stream_bytes = stream_rows * task.weight_stride;
    for (int row = 0; row < stream_rows; ++row) {
      const std::byte* bytes = task.weights + row * task.weight_stride;
      const auto* operand = reinterpret_cast<const RowOperand*>(task.operands);
      alignas(typename Shared::Floats) Sums sums[MaxRows][memory_streams];
#pragma GCC unroll 32
      for (int i = 0; i < MaxRows * memory_streams; ++i)
        sums[i / memory_streams][i % memory_streams] = Sums{};
      const auto add = [&](const auto& unpack) {
        const auto tile_of = [&](int stream) { return unpack(bytes + stream * stream_bytes); };
        Shared::template add_streams<MaxRows>(tile_of, operand, rows, tiles, sums);
      };
      for (int tile = 0; tile < whole_tiles; ++tile, ++operand, bytes += tile_bytes) {
        add([](const std::byte* at) {
          if (MaxRows > 1) prefetch<2>(at + far_prefetch_bytes, tile_bytes);
          return unpack_ahead(at, prefetch_bytes);
        });
      }
      if (whole_tiles < tiles) add([&](const std::byte* at) { return unpack_tail(task, at); });
#pragma GCC unroll 1
      for (int i = 0; i < rows; ++i)
        Shared::store_totals(sums[i], task.output + i * task.output_stride + row, stream_rows);
    }
  }

  [[gnu::flatten]] static void fill(const MatMulTask& task, const Panel& panel) {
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
};

}  // namespace
}  // namespace carat::kernels::cpu
