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

inline void prefetch(const void* start, int bytes) {
  for (int line = 0; line < bytes; line += cache_line)
    __builtin_prefetch(static_cast<const std::byte*>(start) + line);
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
    // A partial last tile is aligned to the end of the row (see tile_offset), so the padding goes
    // in front.
    if (const int left = task.columns - tile * tile_columns; left < tile_columns) {
      std::memset(padded, 0, sizeof padded);
      std::memcpy(padded + tile_columns - left, input, sizeof(float) * left);
      input = padded;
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

  /// Sums the lanes of each stream's vector.
  static void store_totals(const auto& vectors, float* output, std::size_t stride) {
    typename Eight::Floats sums[memory_streams];
    static_assert(sizeof sums == sizeof vectors);
    std::memcpy(static_cast<void*>(sums), vectors, sizeof sums);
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

  /// Whether the decode loop puts the tiles of two streams in one register. For a single row that
  /// pays only if the format is also unpacked in pairs.
  template <int MaxRows>
  static constexpr bool pairs_streams = Shared::width == 16 &&
                                        (MaxRows > 1 || Tiles::template unpacks_pairs<Block>);
  /// One input row's sums, with eight lanes for each stream.
  template <int MaxRows>
  using Sums =
      std::conditional_t<pairs_streams<MaxRows>, typename Shared::Floats[memory_streams / 2],
                         typename Isa::Eight::Floats[memory_streams]>;

  static constexpr int tile_bytes = tile_columns / Block::coding.weights * sizeof(Block);
  /// The prefetch distance in each stream. Together the streams cover the latency of memory.
  static constexpr int prefetch_bytes = 2048;

  /// Where a tile begins in a row. The last one ends with the row, so it may overlap the one before
  /// it. The operand has zeros there.
  static int tile_offset(const MatMulTask& task, int tile) {
    return at_most(tile * tile_bytes, static_cast<int>(task.weight_stride) - tile_bytes);
  }

  /// Rows that are shorter than a tile are copied to the ends of whole ones.
  [[gnu::noinline]] static void multiply_short_rows(const MatMulTask& task) {
    std::byte padded[weight_row_multiple][tile_bytes] = {};
    MatMulTask part = task;
    part.weights = padded[0];
    part.weight_stride = tile_bytes;
    part.weight_rows = weight_row_multiple;
    part.columns = tile_columns;
    for (int first = 0; first < task.weight_rows; first += weight_row_multiple) {
      for (int row = 0; row < weight_row_multiple; ++row) {
        std::memcpy(padded[row] + tile_bytes - task.weight_stride,
                    task.weights + (first + row) * task.weight_stride, task.weight_stride);
      }
      part.output = task.output + first;
      multiply(part);
    }
  }

  static void multiply(const MatMulTask& task) {
    if (task.columns < tile_columns) return multiply_short_rows(task);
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
    const int tiles = runs_of(tile_columns, task.columns);
    const int rows = MaxRows == 1 ? 1 : task.operand_rows;
    const int stream_rows = task.weight_rows / memory_streams;
    const std::size_t stream_bytes = stream_rows * task.weight_stride;
    // Prefetch the start of each stream, which the loop's look-ahead skips.
    for (int line = 0; line < at_most(prefetch_bytes, stream_bytes); line += cache_line) {
      for (int stream = 0; stream < memory_streams; ++stream)
        prefetch(task.weights + stream * stream_bytes + line, cache_line);
    }
    for (int row = 0; row < stream_rows; ++row) {
      const std::byte* const bytes = task.weights + row * task.weight_stride;
      const auto* const operands = reinterpret_cast<const RowOperand*>(task.operands);
      Sums<MaxRows> sums[MaxRows];
#pragma GCC unroll 8
      for (auto& of_row : sums) {
        for (auto& sum : of_row) sum = std::remove_reference_t<decltype(sum)>{};
      }
      for (int tile = 0; tile < tiles; ++tile) {
        const std::byte* const first = bytes + tile_offset(task, tile);
        const auto tile_of = [&](int stream) {
          const std::byte* const at = first + stream * stream_bytes;
          prefetch(at + prefetch_bytes, tile_bytes);
          return at;
        };
        add_streams<MaxRows>(tile_of, operands + tile, rows, tiles, sums);
      }
#pragma GCC unroll 1
      for (int i = 0; i < rows; ++i)
        Shared::store_totals(sums[i], task.output + i * task.output_stride + row, stream_rows);
    }
  }

  /// Multiplies a tile of each stream by `rows` operands that lie `stride` apart.
  template <int MaxRows>
  static void add_streams(const auto& tile_of, const RowOperand* operands, int rows, int stride,
                          Sums<MaxRows> (&sums)[MaxRows]) {
    const auto unpack = [](auto... bytes) { return Tiles::template unpack<Block>(bytes...); };
    if constexpr (pairs_streams<MaxRows>) {
      const typename Tiles::TwoTiles weights[] = {unpack(tile_of(0), tile_of(1)),
                                                  unpack(tile_of(2), tile_of(3))};
#pragma GCC unroll 1
      for (int i = 0; i < rows; ++i) Tiles::add(weights, operands[i * stride], sums[i]);
    } else if constexpr (MaxRows == 1) {
      // Unrolled, a load instruction keeps to one stream, and Zen's prefetcher can learn its
      // stride.
#pragma GCC unroll 4
      for (int stream = 0; stream < memory_streams; ++stream)
        Tiles::add(unpack(tile_of(stream)), *operands, sums[0][stream]);
    } else {
#pragma GCC unroll 1
      for (int stream = 0; stream < memory_streams; ++stream) {
        const Weights weights = unpack(tile_of(stream));
#pragma GCC unroll 1
        for (int i = 0; i < rows; ++i) Tiles::add(weights, operands[i * stride], sums[i][stream]);
      }
    }
  }

  [[gnu::flatten]] static void fill(const MatMulTask& task, const Panel& panel) {
    for (int row = 0; row < panel.rows; ++row) {
      Weights* weights = reinterpret_cast<Weights*>(task.panel) + row;
      for (int tile = panel.first_tile; tile < panel.first_tile + panel.tiles; ++tile) {
        const std::byte* bytes =
            task.weights + (panel.first_row + row) * task.weight_stride + tile_offset(task, tile);
        prefetch(bytes + 4 * task.weight_stride, tile_bytes);
        *weights = Tiles::template unpack<Block>(bytes);
        weights += panel.rows;
      }
    }
  }
};

}  // namespace
}  // namespace carat::kernels::cpu
