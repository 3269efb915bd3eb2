// The encoder's kernels, as the host sees them. All pointers are the device's, and a null one
// stands for an empty Vector. Buffers are packed rows of f32.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/encoder_ops.h"

namespace carat::cuda::encoder {

using kernels::Half;
using kernels::encoder::Bounds;
using kernels::encoder::Epilogue;

/// The columns that a matmul takes at a time: a cache line of halves.
inline constexpr int matmul_depth = 64;

/// What tensor cores multiply, weights and activations alike: row r is scales[r] times its halves.
/// Each scale is a power of two that brings its row into range, so nothing overflows, and f16 keeps
/// three more bits than bf16, which Turing lacks.
struct HalfRows {
  Half* halves;
  float* scales;
  int rows;
  int stride;  ///< the columns, and zeros up to a multiple of matmul_depth
};

/// A buffer with a row for each patch of the current image, or each step of the current clip.
struct PatchRows {
  float* data;
  int width;
  int side;
  int columns;  ///< patches across the image
  int rows;
};

struct PatchifyTask {
  const std::uint8_t* rgb;
  float scale;
  float shift;
  PatchRows output;
};

/// Clamps and rounds activations.
struct RoundTask {
  PatchRows input;
  Bounds bounds;
  HalfRows output;
};

/// Rounds rows that are in the file's format.
struct RoundWeightsTask {
  kernels::Matrix input;
  HalfRows output;
};

struct MatMulTask {
  HalfRows input;
  HalfRows weights;
  const float* bias;
  Bounds bounds;
  Epilogue epilogue;
  float* output;
};

struct NormTask {
  PatchRows input;
  bool centred;
  float epsilon;
  float scale;
  const float* weights;
  const float* bias;
  bool adds;
  bool silu;
  float* output;
};

struct PositionsTask {
  HalfRows across;
  HalfRows down;
  PatchRows output;
};

/// Heads are padded with zeros to whole fragments.
constexpr int padded_head(int size) { return (size + 15) / 16 * 16; }
/// Their rows lie an odd multiple of 16 bytes apart, which puts any eight on different banks of
/// shared memory. They do so in global memory too, so that a tile is copied as one piece.
constexpr int head_stride(int size) { return padded_head(size) + 8; }
/// The queries of a block. The last row is repeated up to a multiple of this.
inline constexpr int block_queries = 128;

struct AttentionTask {
  PatchRows queries;  ///< and the output
  const float* keys;
  const float* values;
  int head_size;
  float epsilon;
  const float* query_weights;
  const float* key_weights;
  float rope_base;
  Half* prepared;  ///< [queries, keys, values][head][row][head_stride]
};

struct PoolTask {
  PatchRows input;
  float factor;
  const float* centre;
  const float* weights;
  PatchRows output;
};

struct SubsampleTask {
  PatchRows input;
  int input_channels;
  const float* filters;
  float epsilon;
  const float* weights;
  int channels;
  PatchRows output;
};

struct SinusoidsTask {
  float base;
  PatchRows output;
};

struct LocalAttentionTask {
  PatchRows queries;  ///< and the output
  const float* keys;
  const float* values;
  PatchRows positions;
  int head_size;
  const float* query_weights;
  float query_scale;
  float key_scale;
  float cap;
};

struct ConvolutionTask {
  const float* input;
  const float* filters;
  int taps;
  PatchRows output;
};

void launch(const PatchifyTask& task, cudaStream_t stream);
void launch(const RoundTask& task, cudaStream_t stream);
void launch(const RoundWeightsTask& task, cudaStream_t stream);
void launch(const MatMulTask& task, bool tensor_cores, cudaStream_t stream);
void launch(const NormTask& task, cudaStream_t stream);
void launch(const PositionsTask& task, cudaStream_t stream);
void launch(const AttentionTask& task, bool tensor_cores, cudaStream_t stream);
void launch(const PoolTask& task, cudaStream_t stream);
void launch(const SubsampleTask& task, cudaStream_t stream);
void launch(const SinusoidsTask& task, cudaStream_t stream);
void launch(const LocalAttentionTask& task, cudaStream_t stream);
void launch(const ConvolutionTask& task, cudaStream_t stream);

}  // namespace carat::cuda::encoder
