// Sizes on which the planner and the kernels must agree.
#pragma once

#include "cuda/tasks.h"

#ifdef __CUDACC__
#define CARAT_EVERYWHERE __host__ __device__ constexpr
#else
#define CARAT_EVERYWHERE constexpr
#endif

namespace carat::cuda {

CARAT_EVERYWHERE int divide_up(int value, int divisor) { return (value + divisor - 1) / divisor; }
CARAT_EVERYWHERE int round_up(int value, int multiple) {
  return divide_up(value, multiple) * multiple;
}

CARAT_EVERYWHERE int chunk_count(int columns) {
  return static_cast<int>(static_cast<unsigned>(columns + tile_columns - 1) / tile_columns);
}

constexpr bool is_quantised(Format format) { return kernels::format_info(format).quantised(); }

/// The size of a tile; kernels/tiles.cuh describes the layouts.
constexpr int tile_bytes(Format format) {
  const kernels::FormatInfo& info = kernels::format_info(format);
  if (info.weights <= 32) return strip_rows * tile_columns / info.weights * info.block_bytes;
  // The other formats' tiles hold half of a block of 256, and repeat its f16 factors.
  const int groups = tile_columns / info.group;
  if (const kernels::Grid& grid = info.grid; grid.point_weights > 0) {
    const int index_bits = tile_columns / grid.point_weights * grid.index_bits;
    return strip_rows * (index_bits + tile_columns + 16 + 4 * groups) / 8;
  }
  return strip_rows * (tile_columns * info.bits / 8 + (2 + groups) * (info.asymmetric ? 2 : 1));
}
template <Format format>
inline constexpr std::size_t tile_bytes_of = tile_bytes(format);

constexpr std::size_t strip_bytes(const Tiles& tiles) {
  return static_cast<std::size_t>(chunk_count(tiles.columns)) * tile_bytes(tiles.format);
}

CARAT_EVERYWHERE int operand_row_bytes(Form form, int width) {
  if (form == Form::f32) return 4 * width;
  if (form == Form::bf16) return 2 * width;
  // An odd number of chunks puts neighbouring rows on different banks of shared memory.
  return (chunk_count(width) | 1) * static_cast<int>(sizeof(Q8Chunk));
}

/// Matmuls are compiled for blocks of 8 and 16 rows.
CARAT_EVERYWHERE int compiled_rows(int block_rows) { return block_rows <= 8 ? 8 : block_rows; }

/// A matmul's shared memory holds every warp's sums, then the operand unless it is read in place.
CARAT_EVERYWHERE int matmul_sums_bytes(int block_rows) {
  return block_warps * compiled_rows(block_rows) * strip_rows * 4;
}

/// A block of the tiled matmul has four warps, with two strips each. Its shared memory holds two
/// chunks of each token: one is multiplied while the next arrives.
inline constexpr int tiled_threads = 128;
inline constexpr int tiled_strips = 8;
inline constexpr int tiled_tokens = 64;
inline constexpr int tiled_shared_bytes = 2 * tiled_tokens * sizeof(Q8Chunk);

/// With wgmma, each of a block's one or two warpgroups takes as many strips for twice the tokens.
/// One stage of tokens is being multiplied, one has arrived and one is on its way.
inline constexpr int wgmma_tokens = 128;
inline constexpr int wgmma_stages = 3;
inline constexpr int wgmma_stage_bytes = wgmma_tokens * tile_columns * 2;
inline constexpr int swizzle_alignment = 1024;
inline constexpr int wgmma_matmul_shared_bytes =
    wgmma_stages * wgmma_stage_bytes + swizzle_alignment;

/// Split-K attention takes this many keys in a pass, 16 for each warp, in runs of 32.
inline constexpr int pass_keys = 16 * block_warps;
inline constexpr int key_run = 32;

/// Rows of queries and of scores are 64 bytes past a multiple of 128, so that the two rows which a
/// quarter of a warp reads together lie on different banks.
CARAT_EVERYWHERE int query_row_bytes(int head_size, int element_bytes) {
  return head_size * element_bytes + 64;
}
inline constexpr int score_row_bytes = 4 * pass_keys + 64;

/// Eight queries, their scores, and a pair of floats for each.
CARAT_EVERYWHERE int attention_shared_bytes(int head_size, int element_bytes) {
  return 8 * (query_row_bytes(head_size, element_bytes) + score_row_bytes + 8);
}

/// Prefill attention has eight warps, as each needs all of its 255 registers. It keeps
/// three padded panels of keys or values in shared memory, and there pairs of warps add up their
/// scores. Together that is just under Turing's 64 KiB.
inline constexpr int prefill_attention_warps = 8;
inline constexpr int prefill_attention_threads = 32 * prefill_attention_warps;
inline constexpr int panel_width = 256;
inline constexpr int panel_stages = 3;
inline constexpr int panel_bytes = key_run * (2 * panel_width + 64) + 128;
inline constexpr int prefill_attention_shared_bytes =
    panel_stages * panel_bytes + prefill_attention_warps / 2 * 16 * key_run * 4;

/// With wgmma it keeps a ring of three runs of heads of 512, or six of 256, and every thread's
/// scores.
inline constexpr int wgmma_attention_ring_bytes = 3 * key_run * 512 * 4;
inline constexpr int wgmma_attention_shared_bytes =
    wgmma_attention_ring_bytes + prefill_attention_threads * 16 * 4 + swizzle_alignment;

/// Smaller splits lose in combining what they gain in loading keys. For the same reason, keys that
/// fit in one pass are never split.
inline constexpr int smallest_split = 64;

/// The keys that a row sees, and how they are split among blocks. This depends on that row alone,
/// which keeps its bits the same in any small batch.
struct KeySplits {
  int first;  ///< the first visible position
  int start;  ///< that, rounded down to a run
  int size;
  int count;
};

CARAT_EVERYWHERE KeySplits key_splits(int position, int last_visible, int window, int max_splits) {
  const int first = window > 0 && position >= window ? position - window + 1 : 0;
  const int start = first / key_run * key_run;
  const int span = last_visible + 1 - start;
  if (span <= pass_keys) return {first, start, pass_keys, 1};
  const int even = round_up(divide_up(span, max_splits), key_run);
  const int size = even > smallest_split ? even : smallest_split;
  return {first, start, size, divide_up(span, size)};
}

inline constexpr int select_list_keys = 2048;
inline constexpr int select_shared_bytes = 8 * (select_list_keys + 2 * kernels::max_candidates + 1);
inline constexpr int combine_shared_bytes = 16 * block_threads;
inline constexpr int partial_top_k_blocks = 32;  ///< for each row
inline constexpr int partial_top_k_shared_bytes = 8 * block_threads;
inline constexpr int prepare_shared_bytes = 2 * block_warps * 4;
inline constexpr int norm_add_shared_bytes = 2 * block_warps * 4;
inline constexpr int route_shared_bytes = 2 * kernels::max_experts * 4;

/// In NormAdd, a warp handles a run of this many columns in two trips to L2. A longer run gets a
/// whole block.
inline constexpr int longest_warp_run = 512;

/// How many rows a block normalises at once.
CARAT_EVERYWHERE int round_rows(int width) {
  return block_warps / divide_up(width, segment_columns);
}

}  // namespace carat::cuda
