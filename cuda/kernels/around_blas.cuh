// The passes on either side of a cuBLAS matmul: dequantising the weights, and the epilogue. The
// epilogue also ends a tiled matmul whose columns are split among blocks.
#pragma once

#include "cuda/kernels/epilogue.cuh"
#include "cuda/kernels/tiles.cuh"

namespace carat::cuda {

/// Word `i` of a share that was packed for tensor cores, as weights.
template <Format format>
__device__ float4 dequantise(const typename Tile<format>::Share& share, int side, int i) {
  using Share = typename Tile<format>::Share;
  using Block = BlockOf<format>;
  if constexpr (Quantised<Block>) {
    const std::uint32_t word = share.word(side, i) ^ 0x80808080;
    const int group = 16 * i / Share::group;
    const float scale = share.scale(side, group) * Share::unit;
    float offset = 0;
    if constexpr (Share::has_offsets) offset = share.offset(side, group);
    constexpr bool has_only_f16_scale =
        !Share::has_offsets && !Grouped<Block> && !ScaledByExponent<Block>;
    static_assert(!has_only_f16_scale || Block::coding.unit == 1);
    const auto weight = [&](int byte) {
      return has_only_f16_scale ? scaled_byte(word, byte, scale)
                                : fmaf(biased_byte(word, byte), scale, offset);
    };
    return {weight(0), weight(1), weight(2), weight(3)};
  } else {
    return share.values(side, i);
  }
}

template <class Block>
__device__ void run(const DequantiseTask& task, Block& block) {
  const int columns = task.weights.columns;
  const int chunks = chunk_count(columns);
  const int tile = block.index * block_warps + warp();
  if (tile >= task.weights.strips * chunks) return block.wait();
  with_format(task.weights.format, [&](auto constant) {
    constexpr Format format = decltype(constant)::value;
    if constexpr (format != Format::f32) {
      const auto share = strip_tiles<format>(task.weights, 0)[tile].load(lane());
      block.wait();
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        const std::size_t row = tile / chunks * strip_rows + 8 * side + fragment_row();
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          const int column = tile % chunks * tile_columns + 16 * i + 4 * quad_lane();
          if (column >= columns) break;
          store_bf16(task.output + 2 * row * columns, column, dequantise<format>(share, side, i));
        }
      }
    }
  });
}

template <class Block>
__device__ void run(const EpilogueTask& task, Block& block) {
  const int item = block.index * block_threads + thread();
  const int row = item / (task.width / 4);
  const int read_row = min(row, task.rows - 1);
  block.wait();
  const auto total = [&](int index) {
    float4 sum = load4(at(task.sums, read_row, index));
#pragma unroll 4
    for (int split = 1; split < task.splits; ++split)
      sum = sum + load4(at(task.sums, split * task.rows + read_row, index));
    return sum;
  };
  apply_epilogue(task.epilogue, read_row, task.first_column, item % (task.width / 4) * 4,
                 row < task.rows, total);
}

}  // namespace carat::cuda
