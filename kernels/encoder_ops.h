// The ops of an encoder, which sees a whole image at once, and the interface to the hardware that
// runs them. Nothing is kept from one image to the next.
#pragma once

#include <algorithm>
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
inline constexpr std::array head_sizes = {64, 72};

/// Activations with a row of `width` floats for each patch of `side` by `side` pixels, in raster
/// order. Buffers in one slot share their memory.
struct Buffer {
  int slot = 0;
  int width = 0;
  int side = 0;
};

/// An RGB image with three bytes for each pixel. Every buffer's `side` divides its width and its
/// height.
struct Pixels {
  const std::uint8_t* rgb = nullptr;
  int width = 0;
  int height = 0;

  int columns(Buffer buffer) const { return width / buffer.side; }
  int rows(Buffer buffer) const { return columns(buffer) * (height / buffer.side); }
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

/// y = clamp(matrix clamp(input) + bias). The input is in another slot than the output.
struct MatMul {
  Buffer input;
  Bounds input_bounds = {};
  Matrix matrix;
  Vector bias = {};
  Bounds output_bounds = {};
  bool gated = false;  ///< output = gelu(output) * y, rather than y
  Buffer output = {};
};

/// RMSNorm, or LayerNorm if `centred`: y = x / sqrt(mean(x^2) + epsilon) * weights + bias. The
/// output may be the input.
struct Norm {
  Buffer input;
  bool centred = false;  ///< x is the input less its mean, rather than the input
  float epsilon = 0;
  Vector weights = {};
  Vector bias = {};
  bool adds = false;  ///< output += y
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

using Op = std::variant<Patchify, MatMul, Norm, AddPositions, Attention, Pool>;

inline Buffer output_of(const Op& op) {
  return std::visit([](const auto& kind) { return kind.output; }, op);
}

struct Program {
  std::vector<Op> ops;  ///< the last one's output is the result
  int max_pixels = 0;

  int max_rows(Buffer buffer) const { return max_pixels / (buffer.side * buffer.side); }

  /// Returns the index of the first Attention after op `first`, or else the number of ops.
  std::size_t next_attention(std::size_t first) const {
    const auto is_attention = [](const Op& op) { return std::holds_alternative<Attention>(op); };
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
    }
  }
};

/// How far a backend has got with an image.
struct Progress {
  std::size_t next_op = 0;
  std::shared_ptr<void> scratch;  ///< memory that the backend needs for this image only
};

/// Runs one program, which outlives it, for one thread and one image at a time.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Runs the next piece of the program, about a layer, so that the caller can do other work in
  /// between. Returns true once it has written the result's rows, packed. After a stop, the image
  /// has to begin again with a new Progress.
  virtual bool run_piece(const Pixels& pixels, std::span<float> result, Progress& progress,
                         const std::stop_token& stop) = 0;
};

}  // namespace carat::kernels::encoder
