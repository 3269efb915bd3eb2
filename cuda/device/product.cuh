// Matrix products for decoding, small batches, and every batch where cuBLAS does not serve.
#pragma once

#include "cuda/device/prepare.cuh"
#include "cuda/device/tile_sums.cuh"

namespace carat::cuda {

/// Waits for the previous task, and brings the block's rows of the operand to `copy`.
template <bool may_fuse, class Block>
__device__ __forceinline__ void feed_operand(const ProductTask& task, int first_row, int rows, std::byte* copy, Block& block) {
  const int row_bytes = task.operand.row_bytes;
  if (may_fuse && task.feed == Feed::fused) {
    const Normaliser normaliser(task.input, rows);
    block.wait();
    constexpr Form form = Block::tensor_cores ? Form::q8_mma : Form::q8_dp4a;
    return normaliser.run(0, rows, block.index == 0, reinterpret_cast<float*>(block.shared),
                          [&](int row, int column, float4 values, bool present) {
                            quantise(copy + row * row_bytes, form, task.input.width, column, values, present);
                          });
  }
  const auto* from = reinterpret_cast<const uint4*>(task.operand.data + static_cast<std::size_t>(first_row) * row_bytes);
  const int count = task.feed == Feed::staged ? rows * row_bytes / sizeof(uint4) : 0;
  block.wait();
#pragma unroll 1
  for (int first = thread(); first < count; first += 4 * block_threads) {
    uint4 pieces[4] = {};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (first + i * block_threads < count) pieces[i] = __ldcg(from + first + i * block_threads);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (first + i * block_threads < count) reinterpret_cast<uint4*>(copy)[first + i * block_threads] = pieces[i];
    }
  }
  __syncthreads();
}

/// Adds up the warps' sums for a round's strips, and finishes them.
template <int tokens>
__device__ __forceinline__ void finish_round(const ProductTask& task, const float* sums, int first_strip,
                             int first_row, int rows) {
  const int halving = task.finish.epilogue == Epilogue::gate_pair ? 1 : 0;
  const int width = min(task.round_strips, task.weights.strips - first_strip) * strip_rows >> halving;
  const int way_shift = task.way_shift;
  // A warp takes 128 outputs of one row.
  const int wide = width > 128 ? 1 : 0;
  const int column = (warp() & wide) * 128 + 4 * lane();
  const bool present = column < width;
#pragma unroll 1
  for (int token = warp() >> wide; token < rows; token += block_warps >> wide) {
    const auto total = [&](unsigned index) {
      constexpr int way_stride = tokens * strip_rows / 4;
      const float4* from = reinterpret_cast<const float4*>(sums + token * strip_rows + index % strip_rows) +
                           (index / strip_rows << way_shift) * way_stride;
      if (way_shift == 0) return from[0];
      if (way_shift == 1) return from[0] + from[way_stride];
      float4 sum{};
#pragma unroll 1
      for (int way = 0; way < 1 << way_shift; way += 4, from += 4 * way_stride) {
        sum = sum + ((from[0] + from[way_stride]) + (from[2 * way_stride] + from[3 * way_stride]));
      }
      return sum;
    };
    finish_outputs(task.finish, first_row + token, first_strip * strip_rows >> halving,
                   present ? column : 0, present, total);
  }
}

template <Format format, template <class, int> class Sums, int tokens, class Block>
__device__ __forceinline__ void multiply(const ProductTask& task, Block& block) {
  using Share = typename Tile<format>::Share;
  constexpr bool few = is_quantised(format) && tokens == kernels::max_exact_rows;
  // Tiles in flight for each warp. Three are 55 KB a block in Q4_0, which covers the latency of
  // DRAM at full bandwidth; wider batches need the registers for sums.
  constexpr int budget = few ? 168 : 104;
  constexpr int depth = sizeof(Share) < budget ? budget / sizeof(Share) : 1;

  int first_row = 0;
  int first_strip = block.index;
  if (task.row_groups > 1) {
    first_row = block.index % task.row_groups * task.block_rows;
    first_strip /= task.row_groups;
  }
  first_strip *= task.round_strips;
  const auto first_chunk = [&] { return (warp() & ((1 << task.way_shift) - 1)) * task.way_tiles; };

  Share shares[depth];
  const Tile<format>* tiles = nullptr;
  int count = 0;  // of this warp's tiles in this round: none, if it has no strip
  const unsigned own_lane = lane();
  const auto begin_round = [&] {
    const int strip = warp() >> task.way_shift;
    const bool has_strip = strip < min(task.round_strips, task.weights.strips - first_strip);
    tiles = strip_tiles<format>(task.weights, first_strip + strip) + first_chunk();
    count = has_strip ? min(task.way_tiles, chunk_count(task.weights.columns) - first_chunk()) : 0;
#pragma unroll
    for (int i = 0; i < depth; ++i) shares[i] = i < count ? tiles[i].load(own_lane) : Share{};
  };

  // Weights depend on no other task, so they travel while the block waits.
  begin_round();
  const int rows = min(task.block_rows, task.rows - first_row);
  auto* const block_sums = reinterpret_cast<float*>(block.shared);
  std::byte* const copy = block.shared + product_sums_bytes(tokens);
  feed_operand<few>(task, first_row, rows, copy, block);

  while (true) {
    const int row_bytes = task.operand.row_bytes;
    const std::byte* start = few || task.feed != Feed::direct ? copy : task.operand.data + static_cast<std::size_t>(first_row) * row_bytes;
    constexpr int chunk_bytes = is_quantised(format) ? sizeof(Q8Chunk) : 4 * tile_columns;
    const OperandRows operand{start + first_chunk() * chunk_bytes, row_bytes, rows,
                              task.weights.columns - first_chunk() * tile_columns};
    Sums<Share, tokens> sums;
#pragma unroll 1
    for (int first = 0; first < count; first += depth) {
#pragma unroll
      for (int i = 0; i < depth; ++i) {
        if (first + i >= count) break;
        sums.add(shares[i], operand, first + i);
        if (first + i + depth < count) shares[i] = tiles[first + i + depth].load(own_lane);
      }
    }
    sums.write(block_sums + warp() * tokens * strip_rows, rows);

    const int finished = first_strip;
    first_strip += task.round_stride;
    const bool more = first_strip < task.weights.strips;
    if (more) begin_round();
    __syncthreads();
    finish_round<tokens>(task, block_sums, finished, first_row, rows);
    if (!more) return;
    __syncthreads();
  }
}

/// Chooses the arithmetic. A lambda this large would not be inlined, and would spill.
template <class Block>
struct Multiplier {
  const ProductTask& task;
  Block& block;

  template <Format format>
  __device__ __forceinline__ void operator()(FormatConstant<format> /*format*/) const {
    if constexpr (!is_quantised(format)) {
      multiply<format, FloatSums, 8>(task, block);
    } else if constexpr (Block::tensor_cores) {
      if (task.block_rows <= 8) return multiply<format, MmaSums, 8>(task, block);
      if (task.block_rows == 16) return multiply<format, MmaSums, 16>(task, block);
      multiply<format, MmaSums, 32>(task, block);
    } else {
      if (task.block_rows <= 8) return multiply<format, Dp4aSums, 8>(task, block);
      multiply<format, Dp4aSums, 16>(task, block);
    }
  }
};

template <class Block>
__device__ __forceinline__ void run(const ProductTask& task, Block& block) {
  with_format(task.weights.format, Multiplier<Block>{task, block});
}

}  // namespace carat::cuda
