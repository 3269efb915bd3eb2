// What the graphs of the vision and audio encoders are both made of.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "engine/multimodal/mmproj.h"

namespace carat::multimodal {

namespace encoder = kernels::encoder;

class GraphBuilder {
 protected:
  using Epilogue = encoder::Epilogue;
  using Buffer = encoder::Buffer;

  /// The scratch buffers, which all layers share. Only the conformer uses the last two.
  enum Slot { residual, branch, wide, keys, values, sinusoids, positions };

  GraphBuilder(WeightSource& source, float epsilon) : source_(source), epsilon_(epsilon) {}

  WeightSource& source() const { return source_; }

  /// A clipped linear: its input and output are clamped if the file has bounds for them.
  Buffer linear(Slot slot, const std::string& name, Buffer input, int width,
                Epilogue epilogue = Epilogue::none) {
    return add(encoder::MatMul{.input = input,
                               .input_bounds = source_.bounds(name + ".input"),
                               .matrix = source_.matrix(name, input.width, width),
                               .output_bounds = source_.bounds(name + ".output"),
                               .epilogue = epilogue,
                               .output = {slot, width, input.side, input.fixed_rows}});
  }

  Buffer norm(Slot slot, Buffer input, const std::string& weights = {}, bool silu = false) {
    return add(encoder::Norm{
        .input = input,
        .epsilon = epsilon_,
        .weights = weights.empty() ? kernels::Vector() : source_.vector(weights, input.width),
        .silu = silu,
        .output = {slot, input.width, input.side}});
  }

  void add_normed(Buffer x, Buffer input, const std::string& weights, float scale = 1) {
    add(encoder::Norm{.input = input,
                      .epsilon = epsilon_,
                      .scale = scale,
                      .weights = source_.vector(weights, input.width),
                      .adds = true,
                      .output = x});
  }

  Buffer add(const encoder::Op& op) { return encoder::output_of(ops_.emplace_back(op)); }

  encoder::Program finish(encoder::Source largest) { return {std::move(ops_), largest}; }

 private:
  WeightSource& source_;
  float epsilon_;
  std::vector<encoder::Op> ops_;
};

}  // namespace carat::multimodal
