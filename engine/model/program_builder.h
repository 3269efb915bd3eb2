// Writes a Program as if its steps were functions: each call appends a step and returns the buffer
// that will hold its result.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "kernels/ops.h"
#include "kernels/split/plan.h"

namespace carat {

/// Where a result is kept, until the next one goes there. All layers share these few slots.
enum class Place : std::uint8_t {
  residual_even,
  residual_odd,
  branch,    ///< what is about to join the residual
  expanded,  ///< queries, keys and values; gated activations; the experts' output
  attended,  ///< also what is about to be blended, or has been
  scores,    ///< the router's, or of clusters
  per_layer_inputs,
  // Queries, keys and values that a later layer on another device stores again.
  shared_global,
  shared_sliding,
  assistant_input,
  logits,
};

class ProgramBuilder {
 public:
  using Buffer = kernels::Buffer;
  using Input = kernels::Input;
  using Matrix = kernels::Matrix;
  using Vector = kernels::Vector;

  explicit ProgramBuilder(kernels::Program& program) : program_(program) {}

  /// Chooses the rows that the following steps compute.
  void compute(kernels::Rows rows) { rows_ = rows; }

  /// The following steps make a pass of their own.
  void begin_pass() { program_.entries.push_back(program_.stage_count()); }

  /// Chooses the device that the following steps run on.
  void run_on(kernels::split::Side side) { side_ = side; }
  const std::vector<kernels::split::Side>& sides() const { return sides_; }

  Buffer gather(Place place, const Matrix& table, float scale, std::optional<int> stand_in = {});
  Buffer project(Place place, const Input& input, std::vector<Matrix> matrices,
                 bool sensitive = false);
  Buffer gate(const Input& input, const Matrix& gate, const std::variant<Matrix, Buffer>& factor);

  // These take a step that lacks only its output.
  Buffer blend(Place place, kernels::NormAdd step);
  Buffer experts(kernels::MoE step);
  Buffer attend(kernels::PagedAttention step);
  Buffer head(kernels::LmHead step);

  Buffer buffer(Place place, int width);

 private:
  template <typename Operation>
  Buffer append(Operation operation, Place place, int width);

  kernels::Program& program_;
  kernels::Rows rows_ = kernels::Rows::all;
  kernels::split::Side side_ = kernels::split::host;
  std::vector<kernels::split::Side> sides_;
  std::map<std::pair<Place, kernels::Rows>, int> slots_;
};

/// The residual stream, x. An addition to it costs no step: the next step that reads x performs it,
/// and stores the sum in the other of two buffers.
class ResidualStream {
 public:
  /// `start` lies in Place::residual_even.
  ResidualStream(ProgramBuilder& builder, kernels::Buffer start) : builder_(builder), x_(start) {}

  /// x += norm(branch, weights). Between two additions, x must be read.
  void add_normed(kernels::Buffer branch, kernels::Vector weights);

  /// x *= factor, straight after an addition.
  void scale(float factor);

  /// x, or norm(x, weights), as the input of the very next step.
  kernels::Input read(kernels::Vector weights = {});

  /// Where x is once that step has run.
  kernels::Buffer buffer() const { return x_; }

 private:
  ProgramBuilder& builder_;
  kernels::Buffer x_;
  Place place_ = Place::residual_even;
  std::optional<kernels::Residual> pending_;
};

}  // namespace carat
