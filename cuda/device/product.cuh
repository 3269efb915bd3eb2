// Matrix products for decoding, small batches, and every batch where cuBLAS does not serve.
#pragma once

#include "cuda/device/prepare.cuh"
#include "cuda/device/tile_sums.cuh"

namespace carat::cuda {

__device__ inline void prefetch_share(const Prefetch& weights, int block) {
  if (warp() == block_warps - 1 && block < weights.blocks) {
    prefetch(weights.data + static_cast<std::size_t>(block) * weights.stride, weights.bytes);
  }
}

/// Waits for the previous task, and returns this block's operand rows.
template <bool may_fuse, class Block>
__device__ OperandRows feed_operand(const ProductTask& task, int first_row, Block& block) {
  const int rows = min(task.tokens, task.rows - first_row);
  const int row_bytes = task.operand.row_bytes;
  const std::byte* in_place = task.operand.data + static_cast<std::size_t>(first_row) * row_bytes;
  std::byte* copy = block.shared + product_sums_bytes(task.tokens);

  if (may_fuse && task.feed == Feed::fused) {
    const Source& input = task.input;
    if (const float* norm = warp() == 1 ? input.norm : input.branch_norm; norm && warp() < 2) {
      prefetch(norm, 4 * input.width);
    }
    block.wait();
    const Destination output{{}, {copy, row_bytes, task.operand.form}, input.width};
    prepare_rows(input, 0, rows, block.index == 0, output, reinterpret_cast<float*>(block.shared));
    return {copy, row_bytes, rows, input.width};
  }
  block.wait();
  if (task.feed == Feed::direct) return {in_place, row_bytes, rows, task.weights.columns};
#pragma unroll 4
  for (int i = thread(); i < rows * row_bytes / 16; i += block_threads) {
    reinterpret_cast<uint4*>(copy)[i] = __ldcg(reinterpret_cast<const uint4*>(in_place) + i);
  }
  __syncthreads();
  return {copy, row_bytes, rows, task.weights.columns};
}

/// Adds up the warps' sums for a round's strips, and finishes them.
template <int tokens>
__device__ void finish_round(const ProductTask& task, const float* sums, int first_strip,
                             int first_row, int rows) {
  const int halving = task.finish.epilogue == Epilogue::gate_pair ? 1 : 0;
  const int strips = min(task.round_strips, task.weights.strips - first_strip);
  const int width = strips * strip_rows >> halving;
  // A row has at most 64 groups of four outputs, so two warps take a row.
  const int column = thread() % 64 * 4;
  if (column >= width) return;
  for (int token = thread() / 64; token < rows; token += block_threads / 64) {
    const auto total = [&](int index) {
      const float* from = sums + (index / strip_rows * task.ways * tokens + token) * strip_rows +
                          index % strip_rows;
      float4 sum{};
#pragma unroll 4
      for (int way = 0; way < task.ways; ++way) {
        sum = sum + *reinterpret_cast<const float4*>(from + way * tokens * strip_rows);
      }
      return sum;
    };
    finish_outputs(task.finish, first_row + token, first_strip * strip_rows >> halving, column,
                   total);
  }
}

template <Format format, template <class, int> class Sums, int tokens, class Block>
__device__ __forceinline__ void multiply(const ProductTask& task, Block& block) {
  using Share = typename Tile<format>::Share;
  // Tiles in flight for each warp. Four Q4_0 tiles are 74 KB a block, which covers the latency of
  // DRAM at full bandwidth; wider batches need the registers for sums.
  constexpr int budget = tokens == kernels::max_exact_rows ? 208 : 104;
  constexpr int depth = sizeof(Share) < budget ? budget / sizeof(Share) : 1;

  const int chunks = chunk_count(task.weights.columns);
  const int ways = task.ways;
  const int way = warp() % ways;
  const int own_strip = warp() / ways;
  const int first_row = block.index % task.row_groups * tokens;
  const int stride = task.blocks / task.row_groups * task.round_strips;
  int first_strip = block.index / task.row_groups * task.round_strips;

  Share shares[depth];
  const Tile<format>* tiles = nullptr;
  int end = 0;  // of this warp's tiles in this round: none, if it has no strip
  const auto begin_round = [&] {
    const bool has_strip =
        own_strip < task.round_strips && first_strip + own_strip < task.weights.strips;
    tiles = strip_tiles<format>(task.weights, first_strip + own_strip);
    end = has_strip ? chunks : 0;
#pragma unroll
    for (int i = 0; i < depth; ++i) {
      shares[i] = way + i * ways < end ? tiles[way + i * ways].load() : Share{};
    }
  };

  // Weights depend on no other task, so they travel while the block waits.
  begin_round();
  constexpr bool may_fuse = is_quantised(format) && tokens == kernels::max_exact_rows;
  const OperandRows operand = feed_operand<may_fuse>(task, first_row, block);
  auto* const block_sums = reinterpret_cast<float*>(block.shared);

  while (true) {
    Sums<Share, tokens> sums;
    for (int chunk = way; chunk < end; chunk += depth * ways) {
#pragma unroll
      for (int i = 0; i < depth; ++i) {
        if (chunk + i * ways < end) sums.add(shares[i], operand, chunk + i * ways);
        if (const int next = chunk + (i + depth) * ways; next < end) shares[i] = tiles[next].load();
      }
    }
    sums.write(block_sums + warp() * tokens * strip_rows, operand.rows);

    const int finished = first_strip;
    first_strip += stride;
    const bool more = first_strip < task.weights.strips;
    if (more) begin_round();
    __syncthreads();
    finish_round<tokens>(task, block_sums, finished, first_row, operand.rows);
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
      if (task.tokens == 8) return multiply<format, MmaSums, 8>(task, block);
      if (task.tokens == 16) return multiply<format, MmaSums, 16>(task, block);
      multiply<format, MmaSums, 32>(task, block);
    } else {
      if (task.tokens == 8) return multiply<format, Dp4aSums, 8>(task, block);
      multiply<format, Dp4aSums, 16>(task, block);
    }
  }
};

template <class Block>
__device__ __forceinline__ void run(const ProductTask& task, Block& block) {
  with_format(task.weights.format, Multiplier<Block>{task, block});
}

}  // namespace carat::cuda
