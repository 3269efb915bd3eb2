#include "examples/synth/twin_tensors.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace carat::twin {
namespace {

float inverse_root(int n) { return 1 / std::sqrt(static_cast<float>(n)); }

class TensorList {
 public:
  TensorList(const Shape& shape, const TypeMix& types, Random& random)
      : shape_(shape), types_(types), random_(random) {}

  std::vector<Tensor> build() && {
    add_embeddings();
    for (int l = 0; l < shape_.layers; ++l) add_layer(l);
    return std::move(tensors_);
  }

 private:
  void add_embeddings() {
    const int width = shape_.width;
    matrix("token_embd", width, shape_.vocabulary).type = types_.tables;
    // With weights of one sign, the tied head would do little but repeat the last token.
    for (float& weight : vector("output_norm", width, 3)) weight *= random_.bits() % 2 ? 1 : -1;

    // A quarter of a global head's pairs turn.
    std::vector<float>& divisors = vector("rope_freqs", Shape::global_head_size / 2);
    std::ranges::fill(divisors, 1e30F);
    std::fill_n(divisors.begin(), divisors.size() / 4, 1.0F);

    if (shape_.per_layer_width == 0) return;
    const int all_layers = shape_.layers * shape_.per_layer_width;
    Tensor& table = matrix("per_layer_token_embd", all_layers, shape_.vocabulary);
    table.type = types_.tables;
    table.rms = inverse_root(shape_.per_layer_width);
    matrix("per_layer_model_proj", width, all_layers).type = types_.per_layer_projection;
    vector("per_layer_proj_norm", shape_.per_layer_width);
  }

  void add_layer(int l) {
    const std::string layer = fmt::format("blk.{}.", l);
    const int width = shape_.width;
    const int head_size = shape_.head_size(l);

    vector(layer + "attn_norm", width);
    matrix(layer + "attn_q", width, shape_.heads * head_size);
    vector(layer + "attn_q_norm", head_size);
    if (shape_.owns_cache(l)) {
      matrix(layer + "attn_k", width, shape_.kv_heads(l) * head_size);
      // Nothing else scales the scores. Spread much wider than 1, they amplify rounding errors.
      vector(layer + "attn_k_norm", head_size, inverse_root(head_size));
      if (shape_.has_values(l)) matrix(layer + "attn_v", width, shape_.kv_heads(l) * head_size);
    }
    matrix(layer + "attn_output", shape_.heads * head_size, width);
    vector(layer + "post_attention_norm", width);

    vector(layer + "ffn_norm", width);
    matrix(layer + "ffn_gate", width, shape_.ffn_width_of(l));
    matrix(layer + "ffn_up", width, shape_.ffn_width_of(l));
    matrix(layer + "ffn_down", shape_.ffn_width_of(l), width);
    vector(layer + "post_ffw_norm", width);

    if (shape_.per_layer_width > 0) {
      matrix(layer + "inp_gate", width, shape_.per_layer_width);
      matrix(layer + "proj", shape_.per_layer_width, width);
      vector(layer + "post_norm", width);
    }
    vector(layer + "layer_output_scale", 1).front() = random_.between(0.55F, 0.9F);
  }

  /// Its outputs are about as large as its inputs.
  Tensor& matrix(const std::string& name, int inputs, int outputs) {
    return tensors_.emplace_back(
        Tensor{name + ".weight", types_.matrices, {inputs, outputs}, inverse_root(inputs), {}});
  }

  std::vector<float>& vector(const std::string& name, int size, float typical = 1) {
    Tensor tensor = {name + ".weight", gguf::TensorType::f32, {size}, 0, std::vector<float>(size)};
    for (float& value : tensor.values) value = typical * random_.between(0.5F, 1.5F);
    return tensors_.emplace_back(std::move(tensor)).values;
  }

  const Shape& shape_;
  const TypeMix& types_;
  Random& random_;
  std::vector<Tensor> tensors_;
};

}  // namespace

std::vector<Tensor> list_tensors(const Shape& shape, const TypeMix& types, Random& random) {
  return TensorList(shape, types, random).build();
}

}  // namespace carat::twin
