// The parts that the writers of synthetic models share.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "carat/gguf.h"
#include "examples/carat/synth/model.h"
#include "examples/carat/synth/noise.h"

namespace carat::synthetic {

/// Ends each file's general.name. It never changes, because benchmarks identify a file by its hash.
inline constexpr const char* name_suffix = " twin with random weights";

/// The tensor type of each kind of matrix in a file.
struct TypeMix {
  std::string name;
  gguf::TensorType matrices;
  gguf::TensorType sensitive;             ///< about half of the `attn_v` and `ffn_down`
  gguf::TensorType tables;                ///< the embedding tables
  gguf::TensorType per_layer_projection;  ///< `per_layer_model_proj`
};

/// Throws Error for an unknown name.
TypeMix find_types(const std::string& name);

struct Tensor {
  std::string name;
  gguf::TensorType type = gguf::TensorType::f32;
  std::vector<std::int64_t> shape;
  float rms = 0;              ///< the root mean square of a matrix's weights
  std::vector<float> values;  ///< a vector's values
};

/// Lists a text model's tensors. The norm weights and scales are far enough from 1 that leaving any
/// of them out changes the logits.
std::vector<Tensor> list_tensors(const ModelSize& shape, const TypeMix& types, Random& random);

/// Sets the `tokenizer.` keys. Special tokens, newlines and bytes have their real ids. The other
/// tokens are the printable ASCII characters and every short run of lower-case letters that fits.
void set_vocabulary(gguf::Writer& writer, int size);

/// Writes the tensors, and finishes a file whose metadata is set.
void write_tensors(gguf::Writer& writer, const std::vector<Tensor>& tensors, Random& random,
                   const OnProgress& on_progress);

}  // namespace carat::synthetic
