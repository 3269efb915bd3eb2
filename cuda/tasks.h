// The tasks that the GPU runs. The planner lowers each op of a program to tasks. A task is a number
// of independent thread blocks, which may start once the task before it is complete.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/backend.h"

namespace carat::cuda {

using kernels::Format;

/// Every task of a decode step has this block size, so that one persistent kernel can run them all.
/// With 128 registers a thread, a block fills a multiprocessor.
inline constexpr int block_threads = 512;
inline constexpr int block_warps = block_threads / 32;

/// Weights are cut into strips of 16 rows, the height of a tensor-core fragment, and strips into
/// tiles of 128 columns, which give each lane of a warp 16-byte loads even at four bits a weight.
inline constexpr int strip_rows = 16;
inline constexpr int tile_columns = 128;

/// A matrix on the GPU: its strips lie one after another, and each is a run of tiles. The layout is
/// described in kernels/tiles.cuh.
struct Tiles {
  std::byte* data;
  int strips;
  int columns;
  Format format;
};

struct Floats {
  float* data;
  int stride;
};

/// How the activations of a matmul are quantised and ordered. In bf16, each 16 columns lie in the
/// order 0 1 4 5 8 9 12 13 2 3 6 7 10 11 14 15, so that four neighbouring weights of a tile are one
/// lane's part of a fragment.
enum class Form : std::uint8_t { none, f32, bf16, q8_mma, q8_dp4a };

/// 128 activations in eight bits, with a scale for each 32. Lane t of four reads words 8t to 8t+7.
///   q8_dp4a: word w holds columns 4w to 4w+3, so a lane has one whole block of 32.
///   q8_mma:  word 8t+i holds columns 16i+4t to 16i+4t+3, as the fragments want them.
struct alignas(16) Q8Chunk {
  std::uint32_t words[32];
  float scales[4];
};

struct Operand {
  std::byte* data;
  int row_bytes;
  Form form;
};

/// Results go to a buffer, or straight into the operand of the next matmul, or to both.
struct Destination {
  Floats floats;
  Operand operand;
  int width;
};

/// A kernels::Input with device addresses. The parts that are absent are null.
struct DeviceInput {
  Floats source;
  Floats branch;
  Floats sum;
  const float* branch_norm;
  const float* norm;
  float scale;
  float epsilon;
  int width;
};

/// A warp normalises this many columns, twelve a lane. E2B's rows then take one warp on each of the
/// four schedulers, and a block takes rows of up to 6,144 values.
inline constexpr int segment_columns = 3 * tile_columns;

struct DeviceRow {
  int position;
  int last_visible[kernels::max_pools];
  int sequence;
  bool has_token;
  /// For each pool, where this sequence's page 0 would be in the batch's list of page addresses.
  int table[kernels::max_pools];
};

/// Dequantises table rows that the host has copied as they are.
struct GatherTask {
  int blocks;
  const std::byte* table_rows;
  int row_bytes;
  Format format;
  float scale;
  Floats output;
  int width;
  const DeviceRow* batch;  ///< if present, its rows without a token are left alone
};

/// Computes the cosines and sines of RoPE for each row, once for all layers.
struct CosSinTask {
  int blocks;
  const DeviceRow* batch;
  const float* frequencies;
  int count;
  Floats output;
};

struct NormAddTask {
  int blocks;
  Floats source;
  Floats branch;
  const float* source_norm;
  const float* norm;
  float branch_scale;
  float scale;
  float epsilon;
  int run;
  Floats output;
  int width;
  int rows;
};

/// Adds the residual, applies RMSNorm and quantises, which turns an input into a matmul's operand.
struct PrepareTask {
  int blocks;
  DeviceInput input;
  int rows;
  int rows_per_block;
  Destination output;
  /// If present, each row goes to the places of its `copies` assignments.
  const kernels::Assignment* assignments = nullptr;
  int copies = 0;
};

/// MoE routing: assigns rows to experts, with a warp for each row. Sorting by expert takes a single
/// block and needs every row's choice, so a larger batch sorts in a second task.
struct RouteTask {
  int blocks;
  bool chooses;
  bool sorts;
  int rows;
  int experts;
  int used;
  float score_scale;
  Floats scores;
  const float* scales;
  int group_rows;  ///< a power of two
  int max_groups;
  kernels::Assignment* assignments;
  kernels::ExpertGroup* groups;
};

/// Adds up the weighted results of each row's experts.
struct MixTask {
  int blocks;
  int used;
  int width;
  const kernels::Assignment* assignments;
  Floats results;
  Floats output;
};

/// What is fused onto the end of a matmul. The two gated kinds are GeGLU: the matrix of a
/// `gate_pair` alternates 32 gate rows and 32 up rows, and a `gate_factor` reads its factors from a
/// buffer.
enum class EpilogueKind : std::uint8_t { none, soft_cap, gate_pair, gate_factor };
inline constexpr int gate_run = 32;

struct Epilogue {
  EpilogueKind kind;
  float soft_cap;
  Floats factor;
  Destination output;
  int* not_finite = nullptr;  ///< with a soft cap: set to 1 unless every result is finite
};

/// Where the blocks of a matmul get their operand.
enum class Feed : std::uint8_t {
  fused,   ///< each prepares the input in its shared memory
  staged,  ///< each copies the operand there
  direct,  ///< each reads it in place
};

/// A block takes `block_rows` rows of the batch and, a round at a time, `round_strips` strips. Each
/// strip is cut into 2^`way_shift` ranges of `way_tiles` tiles, one for each warp.
struct MatMulTask {
  int blocks;
  int rows;
  int block_rows;
  int row_groups;
  int round_strips;
  int round_stride;  ///< strips from one of a block's rounds to its next
  int way_shift;
  int way_tiles;
  Feed feed;
  Tiles weights;
  Operand operand;
  DeviceInput input;
  Epilogue epilogue;
  /// If present, they say which rows each row group has, and whose `weights` it multiplies.
  const kernels::ExpertGroup* groups;
};

/// The matmul for many rows: in int8, or by wgmma if the operand is bf16. A block takes one group
/// of rows, a few strips, and one split of `split_chunks` tiles. With several splits, an
/// EpilogueTask adds up their results.
struct TiledMatMulTask {
  int blocks;
  int rows;
  int row_groups;
  int splits;
  int split_chunks;
  int warpgroups;
  Tiles weights;
  Operand operand;
  Epilogue epilogue;
  const kernels::ExpertGroup* groups;  ///< as in MatMulTask
};

/// Dequantises strips to a bf16 matrix for cuBLAS, with its columns in the operand's order.
struct DequantiseTask {
  int blocks;
  Tiles weights;
  std::byte* output;
};

/// Applies an epilogue to `width` outputs, from `first_column` on, whose sums a matmul has left.
struct EpilogueTask {
  int blocks;
  Floats sums;
  int first_column;
  int width;
  int rows;
  Epilogue epilogue;
  int splits = 1;  ///< how many runs of `rows` rows of `sums` are added up
};

/// One layer's part of the KV cache. The layout of a page is described in kernels/cache.cuh.
struct CacheView {
  const DeviceRow* batch;
  std::byte* const* pages;
  std::size_t page_offset;
  int page_shift;
  int pool;
  int window;
  int heads;
  int head_size;
  Floats cos_sin;
  float epsilon;
  Format format;
  std::uint16_t token_bytes;  ///< of one head's key and value
};

struct FreshKeys {
  Floats keys;
  Floats values;
  const float* norm;
};

struct StoreTask {
  int blocks;
  int rows;
  int block_heads;
  CacheView cache;
  FreshKeys fresh;
};

/// Split-K attention's results over parts of the keys, by row, head and split.
struct Partials {
  float* values;
  float* statistics;  ///< pairs: the largest score, and the sum of weights relative to it
  int splits;         ///< room for each row and head; with 1 there are no partial results
  /// The limit from which a row derives its own split size, or 0 if every row has all the splits.
  int max_splits;
};

/// A block takes one split of the keys, and the `group` query heads that share a KV head (GQA) for
/// `tokens` rows. That makes eight queries at most.
struct AttentionTask {
  int blocks;
  int rows;
  int heads;
  int group;
  int tokens;
  bool prefetches;  ///< whether all the keys are few enough to ask for at once
  CacheView cache;
  Floats queries;
  const float* query_norm;
  FreshKeys fresh;  ///< if present, a block first stores those of the batch's keys that it reads
  Partials partials;
  Destination output;
};

/// A block takes one split of the keys, and the `group` query heads that share a KV head for
/// `tokens` rows. Each of the first `lone_rows` rows gets blocks of its own. With several splits,
/// `output` and `statistics` are the Partials for a CombineTask.
struct PrefillAttentionTask {
  int blocks;
  int rows;
  int lone_rows;
  int heads;
  int group;
  int tokens;
  CacheView cache;
  Floats queries;
  const float* query_norm;
  Destination output;
  int splits = 1;
  float* statistics = nullptr;
  bool uses_wgmma = false;
};

struct CombineTask {
  int blocks;
  int heads;
  CacheView cache;
  Partials partials;
  Destination output;
};

using Timestamp = unsigned long long;

/// Orders logits: a NaN first, then by value, then the lower token first. No two are equal.
using RankKey = unsigned long long;

/// The first pass of top-k: finds the maximum of each of block_threads strided buckets of logits.
struct PartialTopKTask {
  int blocks;
  Floats logits;
  int width;
  RankKey* maxima;
};

/// The second pass of top-k: finds each row's best logits.
struct SelectTask {
  int blocks;
  Floats logits;
  int width;
  const RankKey* maxima;
  int count;
  float soft_cap;
  kernels::TokenLogit* output;  ///< max_candidates a row
};

}  // namespace carat::cuda
