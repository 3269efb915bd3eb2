// The ops of an encoder, which sees a whole image or audio clip at once, and the interface to the
// hardware that runs them. Nothing is kept from one input to the next.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <stop_token>
#include <variant>
#include <vector>

#include "kernels/format.h"

namespace carat::kernels::encoder {

/// Every buffer's width is a multiple of this, and no more than max_width.
inline constexpr int width_multiple = 16;
inline constexpr int max_width = 1 << 14;
inline constexpr std::array head_sizes = {64, 72};  ///< of Attention
inline constexpr int max_channels = 128;            ///< of Subsample
inline constexpr int max_window = 16;               ///< of LocalAttention and GatedConvolution

/// Activations with a row of `width` floats for each patch of `side` by `side` pixels, in raster
/// order, or for each run of `side` audio frames. Buffers in one slot share their memory.
struct Buffer {
  int slot = 0;
  int width = 0;
  int side = 0;
  int fixed_rows = 0;  ///< if not 0, it has this many rows whatever the input
};

/// An image, whose width and height every buffer's `side` divides, or a clip, whose frames form a
/// single column.
struct Source {
  int width = 0;
  int height = 0;
  const std::uint8_t* rgb = nullptr;  ///< three bytes for each pixel
  const float* frames = nullptr;      ///< packed rows

  int columns(Buffer buffer) const { return patches(width, buffer); }
  int rows(Buffer buffer) const {
    return buffer.fixed_rows > 0 ? buffer.fixed_rows : columns(buffer) * patches(height, buffer);
  }

  static int patches(int length, Buffer buffer) { return (length + buffer.side - 1) / buffer.side; }
};

struct Bounds {
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();

  bool operator==(const Bounds&) const = default;
};

// In the ops below, an optional Vector is left out of the formula when it is empty.

/// Cuts the image into patches: output = byte * scale + shift, for a patch's red plane, then its
/// green and its blue.
struct Patchify {
  float scale = 1;
  float shift = 0;
  Buffer output = {};
};

/// Copies the clip's frames, each of which is as wide as the output.
struct Frames {
  Buffer output;
};

/// What a MatMul writes: y, silu(y), gelu(output) * y, or output + y.
enum class Epilogue { none, silu, geglu, add };

/// y = clamp(matrix clamp(input) + bias). The input is in another slot than the output.
struct MatMul {
  Buffer input;
  Bounds input_bounds = {};
  Matrix matrix;
  Vector bias = {};
  Bounds output_bounds = {};
  Epilogue epilogue = Epilogue::none;
  Buffer output = {};
};

/// RMSNorm, or LayerNorm if `centred`: y = scale * x / sqrt(mean(x^2) + epsilon) * weights + bias.
/// The output may be the input.
struct Norm {
  Buffer input;
  bool centred = false;  ///< x is the input less its mean, rather than the input
  float epsilon = 0;
  float scale = 1;
  Vector weights = {};
  Vector bias = {};
  bool adds = false;  ///< output += y
  bool silu = false;  ///< output = silu(y), unless it adds
  Buffer output = {};
};

/// Learned position embeddings: output += across[x] + down[y], for the patch at (x, y).
struct AddPositions {
  Matrix across;
  Matrix down;
  Buffer output;
};

/// Bidirectional attention with unscaled scores. Every head of the queries, keys and values first
/// gets RMSNorm. Queries and keys then get their weights and 2D RoPE: the first half of a head is
/// rotated by the patch's x, and the second by its y. In a half of n elements, element j pairs with
/// j + n / 2 at the frequency rope_base^(-2 j / n). The result replaces the queries, and the keys
/// and values are overwritten.
struct Attention {
  Buffer keys;
  Buffer values;
  int head_size = 0;
  float epsilon = 0;
  Vector query_weights;
  Vector key_weights;
  float rope_base = 0;
  Buffer output;  ///< holds the queries
};

/// Average pooling: output = (factor * the sum of the input rows in its patch - centre) * weights.
struct Pool {
  Buffer input;
  float factor = 1;
  Vector centre = {};
  Vector weights = {};
  Buffer output = {};
};

/// Halves a spectrogram in time and in frequency: a 3 x 3 convolution with a stride of 2 and a
/// border of zeros, then LayerNorm over the channels, then ReLU. A row is a step in time, with the
/// channels of each frequency side by side. The input has an even number of frequencies.
struct Subsample {
  Buffer input;
  int input_channels = 0;
  Vector filters;  ///< [output channel][input channel][time][frequency]
  float epsilon = 0;
  Vector weights;  ///< of the norm: one for each output channel, of which there is a multiple of 8
  Buffer output;
};

/// Sinusoidal position embeddings. With n as half the width, row r holds the sines of
/// r * base^(-i / (n - 1)) for each i below n, and then the cosines.
struct Sinusoids {
  float base = 0;
  Buffer output;
};

/// Causal attention over a window, with relative positions as in Transformer-XL. In each head, the
/// query of row t and the key of row t - d, for each row d of `positions`, have the score
///
///   s = (query * query_weights * query_scale) . (key * key_scale + positions[d])
///
/// which is soft-capped to cap * tanh(s / cap). The result replaces the queries.
struct LocalAttention {
  Buffer keys;
  Buffer values;
  Buffer positions;      ///< its fixed rows are the window
  Vector query_weights;  ///< as long as a head
  float query_scale = 1;
  float key_scale = 1;
  float cap = 0;  ///< at most 80, so that the softmax cannot overflow
  Buffer output;  ///< holds the queries
};

/// A gated linear unit (GLU), u = the first half of a row * sigmoid(its second half), and then a
/// causal depthwise convolution of u over the rows. The input is overwritten.
struct GatedConvolution {
  Buffer input;
  Vector filters;  ///< [column][tap]; the last tap is for the row itself
  Buffer output;

  int taps() const { return static_cast<int>(filters.size()) / output.width; }
};

using Op = std::variant<Patchify, Frames, MatMul, Norm, AddPositions, Attention, Pool, Subsample,
                        Sinusoids, LocalAttention, GatedConvolution>;

inline Buffer output_of(const Op& op) {
  return std::visit([](const auto& kind) { return kind.output; }, op);
}

struct Program {
  std::vector<Op> ops;  ///< the last one's output is the result
  Source largest;       ///< has no data

  int max_rows(Buffer buffer) const { return largest.rows(buffer); }

  /// Returns the index of the first attention after op `first`, or else the number of ops.
  std::size_t next_attention(std::size_t first) const {
    const auto is_attention = [](const Op& op) {
      return std::holds_alternative<Attention>(op) || std::holds_alternative<LocalAttention>(op);
    };
    return std::find_if(ops.begin() + first + 1, ops.end(), is_attention) - ops.begin();
  }

  /// The number of floats that each slot needs when its rows are rounded up to a multiple.
  std::vector<std::size_t> slot_floats(int row_multiple) const {
    std::vector<std::size_t> floats;
    for (const Op& op : ops) {
      const Buffer buffer = output_of(op);
      const std::size_t rows = (max_rows(buffer) + row_multiple - 1) / row_multiple * row_multiple;
      if (buffer.slot >= std::ssize(floats)) floats.resize(buffer.slot + 1);
      floats[buffer.slot] = std::max(floats[buffer.slot], rows * buffer.width);
    }
    return floats;
  }

  /// Calls `visit` with each Matrix and each Vector.
  template <class Visit>
  void for_each_weight(const Visit& visit) const {
    const auto each = [&](const auto&... weights) { (visit(weights), ...); };
    for (const Op& op : ops) {
      if (const auto* s = std::get_if<MatMul>(&op)) each(s->matrix, s->bias);
      if (const auto* s = std::get_if<Norm>(&op)) each(s->weights, s->bias);
      if (const auto* s = std::get_if<AddPositions>(&op)) each(s->across, s->down);
      if (const auto* s = std::get_if<Attention>(&op)) each(s->query_weights, s->key_weights);
      if (const auto* s = std::get_if<Pool>(&op)) each(s->centre, s->weights);
      if (const auto* s = std::get_if<Subsample>(&op)) each(s->filters, s->weights);
      if (const auto* s = std::get_if<LocalAttention>(&op)) each(s->query_weights);
      if (const auto* s = std::get_if<GatedConvolution>(&op)) each(s->filters);
    }
  }
};

/// How far a backend has got with a source.
struct Progress {
  std::size_t next_op = 0;
  std::shared_ptr<void> scratch;  ///< memory that the backend needs for this source only
};

/// Runs one program, which outlives it, for one thread and one source at a time.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Runs the next piece of the program, about a layer, so that the caller can do other work in
  /// between. Returns true once it has written the result's rows, packed. After a stop, the source
  /// has to begin again with a new Progress.
  virtual bool run_piece(const Source& source, std::span<float> result, Progress& progress,
                         const std::stop_token& stop) = 0;
};

}  // namespace carat::kernels::encoder
