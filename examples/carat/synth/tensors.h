#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "carat/gguf.h"
#include "examples/carat/synth/noise.h"
#include "examples/carat/synth/shape.h"

namespace carat::synthetic {

struct TypeMix {
  std::string name;
  gguf::TensorType matrices;
  gguf::TensorType sensitive;             ///< about half of the `attn_v` and `ffn_down`
  gguf::TensorType tables;                ///< of embeddings
  gguf::TensorType per_layer_projection;  ///< `per_layer_model_proj`
};

/// Throws Error for an unknown name.
TypeMix find_types(const std::string& name);

struct Tensor {
  std::string name;
  gguf::TensorType type = gguf::TensorType::f32;
  std::vector<std::int64_t> shape;
  float rms = 0;              ///< of a matrix's weights
  std::vector<float> values;  ///< of a vector
};

/// Norm weights and scales are far enough from 1 that to leave any out changes the logits.
std::vector<Tensor> list_tensors(const Shape& shape, const TypeMix& types, Random& random);

/// Finishes a file whose metadata is set.
void write_tensors(gguf::Writer& writer, const std::vector<Tensor>& tensors, Random& random,
                   const OnProgress& on_progress);

}  // namespace carat::synthetic
