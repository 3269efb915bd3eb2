// A Gemma 4 as it lies in its file: views of the mapping, every one checked against its shape.
#pragma once

#include <optional>
#include <vector>

#include "engine/hyperparameters.h"
#include "kernels/format.h"

namespace carat {

/// Members are named after the file's tensors.
struct LayerWeights {
  using Matrix = kernels::Matrix;
  using Vector = kernels::Vector;

  struct KeysAndValues {
    Matrix attn_k;
    Vector attn_k_norm;
    std::optional<Matrix> attn_v;  ///< absent where the keys' projection gives the values too
  };

  struct PerLayerInput {
    Matrix inp_gate;
    Matrix proj;
    Vector post_norm;
  };

  Vector attn_norm;
  Matrix attn_q;
  Vector attn_q_norm;
  std::optional<KeysAndValues> kv;  ///< absent where the layer reads an earlier layer's cache
  Matrix attn_output;
  Vector post_attention_norm;

  Vector ffn_norm;
  Matrix ffn_gate;
  Matrix ffn_up;
  Matrix ffn_down;
  Vector post_ffw_norm;

  std::optional<PerLayerInput> per_layer;
  float layer_output_scale = 1;
};

struct Weights {
  using Matrix = kernels::Matrix;
  using Vector = kernels::Vector;

  struct PerLayerEmbedding {
    Matrix token_embd;
    Matrix model_proj;
    Vector proj_norm;
  };

  Hyperparameters shape;
  Matrix token_embd;
  std::optional<PerLayerEmbedding> per_layer;
  Vector rope_freqs;
  std::vector<LayerWeights> layers;
  Vector output_norm;
  Matrix output;  ///< the embedding table, unless the file has a head of its own

  std::vector<std::span<const std::byte>> resident;  ///< what every token reads
  std::vector<std::span<const std::byte>> lazy;      ///< tables of which a token reads one row
};

/// Reads no matrix. Throws Error, naming the field, unless the kernels can run the file.
Weights find_weights(const gguf::File& file);

}  // namespace carat
