// Writes a Program as if its ops were functions: each call appends an op and returns the buffer
// that will hold its result.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "kernels/ops.h"

namespace carat {

/// The scratch buffers that all layers share. A result stays in one until the next is put there.
enum class Scratch : std::uint8_t {
  residual_even,
  residual_odd,
  branch,    ///< the output of attention or of an FFN, about to be added to the residual stream
  expanded,  ///< queries, keys and values; GeGLU activations; the MoE output
  attended,  ///< attention's heads; also an input or the output of a NormAdd
  scores,    ///< the scores of the MoE router, or of a drafter's token clusters
  per_layer_inputs,
  // Queries, keys and values that a later layer on the CPU stores in its own copy of a KV cache.
  shared_global,
  shared_sliding,
  drafter_input,
  logits,
};

class ProgramBuilder {
 public:
  using Buffer = kernels::Buffer;
  using Input = kernels::Input;
  using Matrix = kernels::Matrix;

  explicit ProgramBuilder(kernels::Program& program) : program_(program) {}

  /// Chooses the rows of a batch that the following ops compute.
  void compute_rows(kernels::Rows rows) { rows_ = rows; }

  /// Makes the following ops a new pass, at which a batch can begin.
  void begin_pass() { program_.entries.push_back(program_.stage_count()); }

  /// Counts the following ops as part of this layer. Offloading places them with it.
  void begin_layer(int layer) { layer_ = layer; }

  /// Returns the layer of each op so far.
  const std::vector<int>& op_layers() const { return op_layers_; }

  Buffer gather(Scratch output, const Matrix& table, float scale, std::optional<int> stand_in = {});
  Buffer matmul(Scratch output, const Input& input, std::vector<Matrix> matrices,
                bool sensitive = false);
  Buffer geglu(const Input& input, const Matrix& gate, const std::variant<Matrix, Buffer>& factor);

  // Each of these takes an op that is complete except for its output.
  Buffer norm_add(Scratch output, kernels::NormAdd op);
  Buffer moe(kernels::MoE op);
  Buffer attention(kernels::PagedAttention op);
  Buffer lm_head(kernels::LmHead op);

  /// Returns the first `width` columns of a scratch buffer, which grows to hold them.
  Buffer buffer(Scratch scratch, int width);

 private:
  template <typename Kind>
  Buffer append(Kind op, Scratch output, int width);

  kernels::Program& program_;
  kernels::Rows rows_ = kernels::Rows::all;
  int layer_ = 0;
  std::vector<int> op_layers_;
  std::map<std::pair<Scratch, kernels::Rows>, int> slots_;
};

/// The residual stream, x. Adding to it costs no op: the addition is fused into the next op that
/// reads x, which stores the sum in the other of two buffers.
class ResidualStream {
 public:
  /// `start` lies in Scratch::residual_even.
  ResidualStream(ProgramBuilder& builder, kernels::Buffer start) : builder_(builder), x_(start) {}

  /// Adds the result of `rms_norm(branch, weights)`. An op must read x between two additions.
  void operator+=(const kernels::Input& normed_branch);

  /// Scales x. It must come straight after an addition.
  void operator*=(float factor);

  /// Returns x as the input of the very next op.
  kernels::Input as_input();

  /// Performs the pending addition in an op of its own, whose output is x.
  void materialise();

  /// Returns the buffer that holds x once the last op that read it has run.
  kernels::Buffer buffer() const { return x_; }

 private:
  Scratch swap_buffers();

  ProgramBuilder& builder_;
  kernels::Buffer x_;
  Scratch scratch_ = Scratch::residual_even;
  std::optional<kernels::Residual> pending_;
};

/// RMSNorm costs no op either: it is fused into the op, or the residual addition, that takes it.
inline kernels::Input rms_norm(kernels::Buffer source, kernels::Vector weights) {
  return {.source = source, .norm = weights};
}

inline kernels::Input rms_norm(ResidualStream& x, kernels::Vector weights) {
  kernels::Input input = x.as_input();
  input.norm = weights;
  return input;
}

}  // namespace carat
