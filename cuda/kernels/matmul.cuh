// The matmul for decode and for small batches, whose time goes to reading the weights. It also
// takes float weights where cuBLAS does not.
#pragma once

#include "cuda/kernels/prepare.cuh"
#include "cuda/kernels/tile_sums.cuh"

namespace carat::cuda {

/// Waits for the previous task, and brings the block's rows of the operand to `copy`.
template <bool may_fuse, bool quantised, class Block>
__device__ __forceinline__ void feed_operand(const MatMulTask& task, int first_row, int rows,
                                             std::byte* copy, Block& block) {
  const int row_bytes = task.operand.row_bytes;
  if (may_fuse && task.feed == Feed::fused) {
    Normaliser normaliser(task.input, 0, rows, block.index == 0);
    const int width = task.input.width;
    block.wait();
    constexpr Form form = Block::tensor_cores ? Form::q8_mma : Form::q8_dp4a;
    const auto store = [&](int row, int column, const auto& values) {
      if constexpr (quantised) {
        store_q8(copy + row * row_bytes, form, width, column, values);
      } else {
        emit({{reinterpret_cast<float*>(copy), width}, {}, width}, row, column, values);
      }
    };
    return normaliser.run(reinterpret_cast<float*>(block.shared), store);
  }
  const auto* from = reinterpret_cast<const uint4*>(
      task.operand.data + static_cast<std::size_t>(first_row) * row_bytes);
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
      if (first + i * block_threads < count)
        reinterpret_cast<uint4*>(copy)[first + i * block_threads] = pieces[i];
    }
  }
  __syncthreads();
}

/// Waits for the warps' sums for a round's strips, adds them up, and applies the epilogue.
template <int tokens>
__device__ __forceinline__ void finish_round(const MatMulTask& task, const float* sums,
                                             int first_strip, int first_row, int rows) {
  const Epilogue epilogue = task.epilogue;
  const int halving = epilogue.kind == EpilogueKind::gate_pair ? 1 : 0;
  const int width =
      min(task.round_strips, task.weights.strips - first_strip) * strip_rows >> halving;
  const int way_shift = task.way_shift;
  // A warp takes 128 outputs of one row.
  const int wide = width > 128 ? 1 : 0;
  const int column = (warp() & wide) * 128 + 4 * lane();
  const bool present = column < width;
  __syncthreads();
#pragma unroll 1
  for (int token = warp() >> wide; token < rows; token += block_warps >> wide) {
    const auto total = [&](unsigned index) {
      constexpr int way_stride = tokens * strip_rows / 4;
      const float4* from =
          reinterpret_cast<const float4*>(sums + token * strip_rows + index % strip_rows) +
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
    apply_epilogue(epilogue, first_row + token, first_strip * strip_rows >> halving,
                   present ? column : 0, present, total);
  }
}

template <Format format, template <class, int> class Sums, int tokens, class Block>
__device__ __forceinline__ void multiply(const MatMulTask& task, Block& block) {
  using Share = typename Tile<format>::Share;
  constexpr bool quantised = Quantised<BlockOf<format>>;
  constexpr bool few = quantised && tokens == kernels::max_exact_rows;
  // Tiles in flight for each warp. Three are 55 KB a block in Q4_0, which covers the latency of
  // DRAM at full bandwidth; wider batches need the registers for sums.
  constexpr int budget = few ? 168 : 104;
  constexpr int depth = std::clamp<int>(budget / sizeof(Share), 1, few ? 3 : 2);

  int row_group = 0;
  int first_strip = block.index;
  if (task.row_groups > 1) {
    row_group = block.index % task.row_groups;
    first_strip /= task.row_groups;
  }
  first_strip *= task.round_strips;
  int first_row = row_group * task.block_rows;
  int rows = min(task.block_rows, task.rows - first_row);
  int expert_strip = 0;
  if (task.groups != nullptr) {
    block.wait();
    const kernels::ExpertGroup& group = task.groups[row_group];
    first_row = __ldcg(&group.first);
    rows = __ldcg(&group.rows);
    expert_strip = __ldcg(&group.expert) * task.weights.strips;
    if (rows == 0) return;
  }
  const auto first_chunk = [&] { return (warp() & ((1 << task.way_shift) - 1)) * task.way_tiles; };

  Share shares[depth];
  const Tile<format>* tiles = nullptr;
  int count = 0;  // of this warp's tiles in this round: none, if it has no strip
  const unsigned own_lane = lane();
  const auto find_tiles = [&] {
    const int strip = warp() >> task.way_shift;
    const bool has_strip = strip < min(task.round_strips, task.weights.strips - first_strip);
    tiles = strip_tiles<format>(task.weights, expert_strip + first_strip + strip) + first_chunk();
    count = has_strip ? min(task.way_tiles, chunk_count(task.weights.columns) - first_chunk()) : 0;
  };
  const auto load_tiles = [&] {
#pragma unroll
    for (int i = 0; i < depth; ++i) shares[i] = i < count ? tiles[i].load(own_lane) : Share{};
  };

  // Weights depend on no other task, so they travel while the block waits. Those in F32 would take
  // the registers that a fused input needs, so they travel only as far as L2.
  constexpr bool loads_late = format == Format::f32;
  find_tiles();
  if (!loads_late) load_tiles();
  if (loads_late && count > 0) prefetch_by_warp(tiles, min(count, 2) * sizeof(*tiles));
  auto* const block_sums = reinterpret_cast<float*>(block.shared);
  std::byte* const copy = block.shared + matmul_sums_bytes(tokens);
  feed_operand<tokens == kernels::max_exact_rows, quantised>(task, first_row, rows, copy, block);
  if (loads_late) load_tiles();

  while (true) {
    const int row_bytes = task.operand.row_bytes;
    const std::byte* start =
        few || task.feed != Feed::direct
            ? copy
            : task.operand.data + static_cast<std::size_t>(first_row) * row_bytes;
    constexpr int chunk_bytes = quantised ? sizeof(Q8Chunk) : 4 * tile_columns;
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
    if (more) {
      find_tiles();
      load_tiles();
    }
    finish_round<tokens>(task, block_sums, finished, first_row, rows);
    if (!more) return;
    __syncthreads();
  }
}

/// The arithmetic for a format, on a card with or without tensor cores.
template <Format format, int tokens, class Block>
__device__ __forceinline__ void run_matmul(const MatMulTask& task, Block& block) {
  if constexpr (!Quantised<BlockOf<format>>) {
    multiply<format, FloatSums, tokens>(task, block);
  } else if constexpr (Block::tensor_cores) {
    multiply<format, MmaSums, tokens>(task, block);
  } else {
    multiply<format, Dp4aSums, tokens>(task, block);
  }
}

}  // namespace carat::cuda
