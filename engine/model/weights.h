// The weights of a model and of its MTP drafter, as views into their memory-mapped files. Each
// tensor's shape has been checked, so that no kernel needs to.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "engine/model/config.h"
#include "kernels/ops.h"

namespace carat {

/// One transformer layer. The members are named after the file's tensors.
struct LayerWeights {
  using Matrix = kernels::Matrix;
  using Vector = kernels::Vector;

  struct KeysAndValues {
    Matrix attn_k;
    Vector attn_k_norm;
    std::optional<Matrix> attn_v;  ///< absent where the keys' projection gives the values too
  };

  struct Experts {
    Matrix ffn_gate_inp;  ///< the MoE router: a row for each expert, then any padding
    Vector ffn_gate_inp_scale;
    Vector pre_ffw_norm_2;
    kernels::ExpertMatrices ffn_gate_exps;
    kernels::ExpertMatrices ffn_up_exps;
    kernels::ExpertMatrices ffn_down_exps;
    Vector ffn_down_exps_scale;
    Vector post_ffw_norm_1;
    Vector post_ffw_norm_2;
    std::unique_ptr<std::byte[]> padded_router;  ///< null for the published sizes
  };

  struct PerLayerInput {
    Matrix inp_gate;
    Matrix proj;
    Vector post_norm;
  };

  Vector attn_norm;
  Matrix attn_q;
  Vector attn_q_norm;
  std::optional<KeysAndValues> kv;  ///< absent if the layer shares an earlier layer's KV cache
  Matrix attn_output;
  Vector post_attention_norm;

  Vector ffn_norm;
  Matrix ffn_gate;
  Matrix ffn_up;
  Matrix ffn_down;
  std::optional<Experts> experts;
  Vector post_ffw_norm;

  std::optional<PerLayerInput> per_layer;
  float layer_output_scale = 1;
};

/// The multi-token prediction (MTP) drafter that Google calls the assistant. It is made for one
/// model, whose embeddings, KV cache and last hidden state it reads.
struct AssistantWeights {
  using Matrix = kernels::Matrix;

  /// The vocabulary in clusters, so that the LM head need only score the tokens of the best few.
  struct Clusters {
    Matrix centroids;
    int used = 0;
    std::vector<std::int32_t> tokens;  ///< ordered by cluster
  };

  ModelConfig config;
  Matrix pre_projection;
  std::vector<LayerWeights> layers;
  kernels::Vector output_norm;
  Matrix post_projection;
  Matrix output;
  std::optional<Clusters> clusters;
};

struct Weights {
  using Matrix = kernels::Matrix;
  using Vector = kernels::Vector;

  struct PerLayerEmbedding {
    Matrix token_embd;
    Matrix model_proj;
    Vector proj_norm;
  };

  ModelConfig config;
  Matrix token_embd;
  std::optional<PerLayerEmbedding> per_layer;
  Vector rope_freqs;
  std::vector<LayerWeights> layers;
  Vector output_norm;
  Matrix output;  ///< the LM head: the embedding table, unless the file has its own
  std::optional<AssistantWeights> assistant;

  std::vector<std::span<const std::byte>> resident;  ///< tensors that a token may read whole
  std::vector<std::span<const std::byte>> lazy;      ///< tables of which a token reads one row
};

/// Throws Error, naming the field, unless the kernels can run the file.
Weights find_weights(const gguf::File& file);

/// Whether the file is an MTP drafter, in any of the layouts that converters have given it.
bool is_assistant(const gguf::File& file);

/// Adds the file's MTP drafter to `target`. Throws Error, naming the field, if it does not fit it.
void add_assistant(const gguf::File& file, Weights& target);

class Tensors;

/// Finds the layers of a model or of a drafter.
std::vector<LayerWeights> find_layers(Tensors& tensors, const ModelConfig& shape);

}  // namespace carat
