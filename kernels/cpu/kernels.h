// The kernels that an instruction set provides: single-threaded loops over plain memory.
//
// This header is compiled with every set's flags, so it holds data and no inline functions.
#pragma once

#include <array>
#include <cstddef>

#include "kernels/cpu/encoder/bands.h"
#include "kernels/format.h"

namespace carat::kernels::cpu {

/// output[i][j] = weights[j] . operands[i]
struct MatMulTask {
  const std::byte* weights;
  std::size_t weight_stride;  ///< in bytes
  int weight_rows;            ///< a multiple of weight_row_multiple
  int columns;
  const std::byte* operands;  ///< as FormatKernels::prepare left them
  int operand_rows;
  float* output;
  std::size_t output_stride;  ///< in floats
  std::byte* panel;           ///< panel_bytes of this thread's own
};

/// With up to this many rows (decode), weights are multiplied as they stream in from memory, and a
/// row's bits do not depend on the other rows.
inline constexpr int max_streamed_rows = 8;
/// More rows (prefill) are laid out in bands. The band size of every instruction set divides this.
inline constexpr int band_multiple = 48;
/// The unit of weight rows. It makes one cache line of output, so that threads never share one.
inline constexpr int weight_row_multiple = 16;
/// The size of a panel: unpacked weights that stay in a 256 KiB L2 cache while all the input rows
/// pass by.
inline constexpr std::size_t panel_bytes = std::size_t{160} << 10;
/// Weight rows in a panel: enough that fetching an operand once a panel costs nothing.
inline constexpr int panel_rows = 64;

/// Quantises `count` of a batch's `rows`, and puts them where `multiply` looks for them. With more
/// than max_streamed_rows rows, `count` is a multiple of prepared_together, except at the end of
/// the batch.
struct PrepareTask {
  const float* const* inputs;
  int columns;
  int first;
  int count;
  int rows;
  std::byte* operands;
};

/// The rows that share a cache line of a prepared input.
inline constexpr int prepared_together = 16;

struct FormatKernels {
  void (*dequantise)(const std::byte* weights, int count, float* output);
  /// The size of a prepared input, a multiple of 32.
  std::size_t (*operand_bytes)(int columns, int rows);
  void (*prepare)(const PrepareTask& task);
  void (*multiply)(const MatMulTask& task);
};

// One KV head's part of a page is a run of tiles, each with 32 positions in f16:
//
//   keys     [2 strips of 16 positions][head_size][16 positions]
//   values   [head_size / 16 strips][32 positions][16 elements]
//
// Both matmuls of attention then read a strip from front to back, with one result in each lane. In
// Q8_0 the elements are bytes, and f16 scales follow, one for every 32 elements of a key or a
// value:
//
//   scales   [keys, values][head_size / 32][32 positions]
inline constexpr int tile_keys = 32;
inline constexpr int strip_width = 16;

/// The keys [first, end) of a tile.
struct KeyRange {
  int first;
  int end;
};

/// The state of an online softmax: its weights so far are exp(score - peak), and they add up to
/// `total`.
struct Softmax {
  float peak;
  float total;
};

/// The most queries that share one pass over a tile. It is a multiple of every GQA group size.
inline constexpr int max_tile_queries = 48;

/// Adds one tile to the attention of some queries.
struct AttentionTask {
  const Half* tile;
  const std::byte* next_tile;  ///< to prefetch
  std::size_t next_tile_bytes;
  int head_size;
  int count;
  const float* queries;     ///< [count][head_size]
  const KeyRange* visible;  ///< [count]
  KeyRange stored;          ///< covers all of `visible`; values outside it are never read
  Softmax* softmax;         ///< [count]
  float* sums;              ///< [count][head_size], the weighted values so far
};

/// Counts are multiples of 16, or of 32 for a sum. An output may be one of the inputs.
struct Kernels {
  std::array<FormatKernels, format_count> formats;
  float (*sum_of_squares)(const float* x, int count);
  /// output = x * factor * weights; null weights are ones.
  void (*scale)(const float* x, float factor, const float* weights, int count, float* output);
  /// output = (x * factor + y) * scale
  void (*add)(const float* x, float factor, const float* y, float scale, int count, float* output);
  /// GeGLU: x = gelu(x) * factors
  void (*geglu)(float* x, const float* factors, int count);
  /// x = cap * tanh(x / cap)
  void (*soft_cap)(float* x, float cap, int count);
  /// RoPE. `cos_sin` holds size / 2 cosines, then as many sines.
  void (*rope)(float* head, const float* cos_sin, int size);
  void (*store)(const float* key, const float* value, int size, int index, Half* tile);
  void (*store_q8)(const float* key, const float* value, int size, int index, std::byte* tile);
  /// Turns a Q8_0 tile into an f16 one, for `attend`.
  void (*widen_q8)(const std::byte* tile, int size, Half* wide);
  void (*attend)(const AttentionTask& task);
  encoder::BandKernels bands;
};

extern const Kernels portable_kernels;
extern const Kernels avx2_kernels;
extern const Kernels avx_vnni_kernels;
extern const Kernels avx512_kernels;
extern const Kernels neon_kernels;

}  // namespace carat::kernels::cpu
