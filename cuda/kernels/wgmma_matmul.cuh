// The tiled matmul on Hopper. A warpgroup computes 128 outputs of up to 128 tokens in bf16. It
// dequantises its weights in registers while the tensor cores multiply the ones before them, so the
// weights are read as they are stored and no dequantised copy is ever written.
#pragma once

#include "cuda/kernels/around_blas.cuh"
#include "cuda/kernels/tiled_matmul.cuh"
#include "cuda/kernels/wgmma.cuh"

namespace carat::cuda {

/// Copies a block's tokens to a ring of stages in shared memory, a chunk at a time. A stage holds
/// two swizzled matrices of 64 columns.
template <int tokens>
class SwizzledTokenFeed {
 public:
  static constexpr int half_bytes = wgmma_stage_bytes / 2;

  __device__ SwizzledTokenFeed(const std::byte* first, int row_bytes, int rows, int columns,
                               std::byte* stages)
      : from_(first + threadIdx.x / 16 * row_bytes + threadIdx.x % 16 * 16),
        to_(stages + threadIdx.x / 8 % 2 * half_bytes +
            Swizzled<128>::offset(threadIdx.x / 16, threadIdx.x % 8)),
        row_bytes_(row_bytes),
        rows_left_(rows - static_cast<int>(threadIdx.x / 16)),
        columns_left_(columns - static_cast<int>(threadIdx.x % 16 * 8)) {}

  /// Starts one of the next chunk's `parts`. Columns past the end become zeros. The places of
  /// absent rows keep stale values, which reach only sums that are never stored.
  __device__ __forceinline__ void start_part(int part, int parts, int stage, bool has_next) {
    const int copies = tokens / (tiled_threads / 16) / parts;
    const int step = blockDim.x / 16;
    const int rows = has_next ? rows_left_ : 0;
    const int bytes = columns_left_ > 0 ? 16 : 0;
#pragma unroll
    for (int i = part * copies; i < (part + 1) * copies; ++i) {
      const bool is_present = rows > i * step;
      start_padded_copy(is_present, to_ + stage * wgmma_stage_bytes + i * step * 128,
                        from_ + static_cast<unsigned>(i * step * row_bytes_), bytes);
    }
    if (part + 1 < parts) return;
    end_copy_group();
    from_ += 2 * tile_columns;
    columns_left_ -= tile_columns;
  }

 private:
  const std::byte* from_;
  std::byte* to_;
  int row_bytes_;
  int rows_left_;
  int columns_left_;
};

template <Format format>
__device__ __forceinline__ RowFragment bf16_fragment(const typename Tile<format>::Share& share,
                                                     int word) {
  return {pack_bf16(dequantise<format>(share, 0, word)),
          pack_bf16(dequantise<format>(share, 1, word))};
}

/// Prefetches one tile of each of the warp's two strips into L2, with half of the warp on each.
/// Hopper's bulk prefetch, which prefetch_by_warp uses, gives no steady gain in this kernel.
template <class AnyTile>
__device__ __forceinline__ void prefetch_tiles(const AnyTile* tiles, int row_chunks, int lane) {
  constexpr int bytes = sizeof(AnyTile);
  const auto* const tile = reinterpret_cast<const std::byte*>(tiles + lane / 16 * row_chunks);
#pragma unroll
  for (int first = 0; first < bytes; first += 16 * cache_line_bytes) {
    const int offset = first + lane % 16 * cache_line_bytes;
    if (offset < bytes) prefetch_line(tile + offset);
  }
}

/// Computes a part that has at most `tokens` rows.
template <Format format, int tokens, class Block>
__device__ __forceinline__ void multiply_part(const TiledMatMulTask& task, TiledPart part,
                                              Block& block) {
  using Share = typename Tile<format>::Share;
  using Feed = SwizzledTokenFeed<tokens>;
  const int warpgroup = threadIdx.x / tiled_threads;
  const int row_chunks = chunk_count(task.weights.columns);
  const int first_chunk = part.split * task.split_chunks;
  const int chunks = min(task.split_chunks, row_chunks - first_chunk);
  const int own_lane = lane();

  // A warp that lies past the last strips repeats them.
  const int strip = min(part.first_strip + warp_strips * warp(), task.weights.strips - warp_strips);
  const auto* tiles = strip_tiles<format>(task.weights, part.expert_strip + strip) + first_chunk;
  Share next[warp_strips] = {tiles[0].load(own_lane), tiles[row_chunks].load(own_lane)};
  block.wait();
  std::byte* const stages = align_for_swizzle(block.shared);
  const int first_column = first_chunk * tile_columns;
  Feed feed(task.operand.data + static_cast<std::size_t>(part.first_row) * task.operand.row_bytes +
                2 * first_column,
            task.operand.row_bytes, part.rows, task.weights.columns - first_column, stages);
  feed.start_part(0, 1, 0, true);
  feed.start_part(0, 1, 1, chunks > 1);
  await_copies_for_wgmma<1>();

  float4 sums[warp_strips][tokens / 8] = {};
  pin(sums[0]);
  pin(sums[1]);
  int stage = 0;
#pragma unroll 1
  for (int chunk = 0; chunk < chunks; ++chunk) {
    const Share shares[warp_strips] = {next[0], next[1]};
    const std::uint64_t operand = Swizzled<128>::descriptor(stages + stage * wgmma_stage_bytes);

    // Each turn dequantises 16 columns while the 16 before them are being multiplied.
#pragma unroll
    for (int word = 0; word < 8; ++word) {
      const RowFragment weights[warp_strips] = {bf16_fragment<format>(shares[0], word),
                                                bf16_fragment<format>(shares[1], word)};
      const int offset = word / 4 * Feed::half_bytes + word % 4 * 32;
      begin_wgmma_group();
#pragma unroll
      for (int s = 0; s < warp_strips; ++s) wgmma_bf16(sums[s], weights[s], operand + offset / 16);
      end_wgmma_group();
      await_wgmmas<1>();
      if (word == 0) {
        // Past this barrier nobody reads the chunk before, and the chunk after has arrived. It
        // waits for loads too, so the next weights are asked for only afterwards.
        await_copies_for_wgmma<0>();
        tiles += chunk + 1 < chunks ? 1 : 0;  // loading the last tiles twice saves a branch
#pragma unroll
        for (int s = 0; s < warp_strips; ++s) next[s] = tiles[s * row_chunks].load(own_lane);
      }
      // One chunk of work does not hide the latency of DRAM, so prefetch two chunks ahead.
      if (word == 1 && chunk + 2 < chunks) prefetch_tiles(tiles + 1, row_chunks, own_lane);
      // Starting all the copies at once would leave the tensor cores idle.
      if (word < 4)
        feed.start_part(word, 4, stage == 0 ? wgmma_stages - 1 : stage - 1, chunk + 2 < chunks);
    }
    stage = stage == wgmma_stages - 1 ? 0 : stage + 1;
  }
  await_wgmmas<0>();
  pin(sums[0]);
  pin(sums[1]);
  part.first_strip += warpgroup * tiled_strips;
  if (part.first_strip >= task.weights.strips) return;
  store_sums(task, part, sums, 1, reinterpret_cast<float*>(stages + warpgroup * wgmma_stage_bytes));
}

/// A block that has at most 64 rows uses the 64-row form of wgmma.
template <Format format, class Block>
__device__ __forceinline__ void run_wgmma_matmul(const TiledMatMulTask& task, Block& block) {
  const TiledPart part = TiledPart::of(task, task.warpgroups * tiled_strips, wgmma_tokens, block);
  if (part.rows > wgmma_tokens / 2) return multiply_part<format, wgmma_tokens>(task, part, block);
  if (part.rows > 0) multiply_part<format, wgmma_tokens / 2>(task, part, block);
}

}  // namespace carat::cuda
