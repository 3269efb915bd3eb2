// How the CPU lays out an encoder's activations, and the loops that an instruction set has for
// them.
//
//   [band of 48 rows][column][48 lanes]      a lane is a row
//
// With this layout nothing is summed across lanes or transposed between ops, widths need not fill
// vectors, and weights are multiplied in the file's order. The spare lanes of the last band hold
// meaningless values.
//
// This header is compiled with every set's flags, so it holds data and no inline functions.
#pragma once

namespace carat::kernels::encoder {

/// Three of the widest vectors.
inline constexpr int band_rows = 48;

/// One column of a band.
struct alignas(64) Line {
  float lanes[band_rows];
};

/// The columns of weights that are dequantised at a time: a whole number of any format's blocks.
inline constexpr int panel_columns = 256;

/// sums[r] += weights[r][c] * inputs[c], over all columns c
struct BandMatMul {
  const float (*weights)[panel_columns];
  int weight_rows;  ///< a multiple of 8
  int columns;
  const Line* inputs;
  Line* sums;
  const Line* next_inputs;  ///< to prefetch
};

/// The arguments of a Norm op, with null for an empty Vector.
struct BandNorm {
  const Line* input;
  int columns;
  bool centred;
  float epsilon;
  float scale;
  const float* weights;
  const float* bias;
  bool adds;
  Line* output;
};

/// The state of an online softmax: its weights so far are exp(score - peak), and they add up to
/// `total`.
struct BandSoftmax {
  Line peak;
  Line total;
};

/// Adds a band of keys to the attention of a band of queries, in one head.
struct BandAttention {
  const Line* queries;
  const Line* keys;
  const Line* values;
  int head_size;  ///< a multiple of 8
  int key_count;
  BandSoftmax* softmax;
  Line* sums;  ///< the weighted values so far
};

struct BandKernels {
  void (*clamp)(const Line* input, int columns, float low, float high, Line* output);
  void (*multiply)(const BandMatMul& task);
  void (*normalise)(const BandNorm& task);
  void (*attend)(const BandAttention& task);
  /// output = input * sigmoid(gates), which is SiLU if the two are the same.
  void (*gate)(const Line* input, const Line* gates, int columns, Line* output);
};

}  // namespace carat::kernels::encoder
