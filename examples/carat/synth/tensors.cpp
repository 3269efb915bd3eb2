#include "examples/carat/synth/tensors.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace carat::synthetic {
namespace {

float inverse_root(int n) { return 1 / std::sqrt(static_cast<float>(n)); }

/// Whether llama-quantize gives more bits to this one of `count` matrices of a kind. It does so for
/// the first and last eighth, and for every third between.
bool is_sensitive(int index, int count) {
  const int first_plain = count / 8;
  return index < first_plain || index >= 7 * count / 8 || (index - first_plain) % 3 == 2;
}

/// Rows that are not whole blocks of 256 get a type with blocks of 32, as in llama-quantize.
gguf::TensorType type_for_rows(gguf::TensorType type, std::int64_t length) {
  using enum gguf::TensorType;
  if (length % gguf::type_info(type).block_weights == 0) return type;
  if (type == q6_k) return q8_0;
  if (type == q5_k) return q5_1;
  if (type == q4_k) return q5_0;
  return gguf::type_info(type).name.starts_with("IQ") ? iq4_nl : q4_0;
}

class TensorList {
 public:
  TensorList(const ModelSize& shape, const TypeMix& types, Random& random)
      : shape_(shape), types_(types), random_(random) {}

  std::vector<Tensor> build() && {
    add_embeddings();
    for (int l = 0; l < shape_.layers; ++l) add_layer(l);
    for (Tensor& tensor : tensors_) tensor.type = type_for_rows(tensor.type, tensor.shape.front());
    return std::move(tensors_);
  }

 private:
  void add_embeddings() {
    const int width = shape_.width;
    matrix("token_embd", width, shape_.vocabulary).type = types_.tables;
    // With weights of one sign, the tied LM head would do little but repeat the last token.
    for (float& weight : vector("output_norm", width, 3)) weight *= random_.bits() % 2 ? 1 : -1;

    // RoPE rotates only a quarter of a global head's pairs.
    std::vector<float>& divisors = vector("rope_freqs", ModelSize::global_head_size / 2);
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
      // Nothing else scales the attention scores, and a spread far above 1 amplifies rounding.
      vector(layer + "attn_k_norm", head_size, inverse_root(head_size));
      if (shape_.has_values(l)) {
        matrix(layer + "attn_v", width, shape_.kv_heads(l) * head_size).type =
            type_among(values_before(l), values_before(shape_.layers - shape_.shared_layers));
      }
    }
    matrix(layer + "attn_output", shape_.heads * head_size, width);
    vector(layer + "post_attention_norm", width);

    vector(layer + "ffn_norm", width);
    matrix(layer + "ffn_gate", width, shape_.ffn_width_of(l));
    matrix(layer + "ffn_up", width, shape_.ffn_width_of(l));
    matrix(layer + "ffn_down", shape_.ffn_width_of(l), width).type = type_among(l, shape_.layers);
    vector(layer + "post_ffw_norm", width);
    if (shape_.experts.count > 0) add_experts(layer, type_among(l, shape_.layers));

    if (shape_.per_layer_width > 0) {
      matrix(layer + "inp_gate", width, shape_.per_layer_width);
      matrix(layer + "proj", shape_.per_layer_width, width);
      vector(layer + "post_norm", width);
    }
    vector(layer + "layer_output_scale", 1).front() = random_.between(0.55F, 0.9F);
  }

  void add_experts(const std::string& layer, gguf::TensorType down_type) {
    const int width = shape_.width;
    const ExpertShape& experts = shape_.experts;
    matrix(layer + "ffn_gate_inp", width, experts.count).type = gguf::TensorType::f32;
    // The router's scores spread by about 2. A token's last expert then has a small weight, so it
    // matters little if rounding swaps it for the next.
    named_vector(layer + "ffn_gate_inp.scale", width, 2 / inverse_root(width));
    vector(layer + "pre_ffw_norm_2", width);
    matrix(layer + "ffn_gate_up_exps", width, 2 * experts.width).shape.push_back(experts.count);
    Tensor& down = matrix(layer + "ffn_down_exps", experts.width, width);
    down.shape.push_back(experts.count);
    down.type = down_type;
    named_vector(layer + "ffn_down_exps.scale", experts.count, 1);
    vector(layer + "post_ffw_norm_1", width);
    vector(layer + "post_ffw_norm_2", width);
  }

  int values_before(int layer) const {
    int count = 0;
    for (int l = 0; l < layer; ++l) count += shape_.has_values(l) ? 1 : 0;
    return count;
  }

  gguf::TensorType type_among(int index, int count) const {
    return is_sensitive(index, count) ? types_.sensitive : types_.matrices;
  }

  /// Adds a matrix whose outputs are about as large as its inputs.
  Tensor& matrix(const std::string& name, int inputs, int outputs) {
    return tensors_.emplace_back(
        Tensor{name + ".weight", types_.matrices, {inputs, outputs}, inverse_root(inputs), {}});
  }

  std::vector<float>& vector(const std::string& name, int size, float typical = 1) {
    return named_vector(name + ".weight", size, typical);
  }

  std::vector<float>& named_vector(const std::string& name, int size, float typical) {
    Tensor tensor = {name, gguf::TensorType::f32, {size}, 0, std::vector<float>(size)};
    for (float& value : tensor.values) value = typical * random_.between(0.5F, 1.5F);
    return tensors_.emplace_back(std::move(tensor)).values;
  }

  const ModelSize& shape_;
  const TypeMix& types_;
  Random& random_;
  std::vector<Tensor> tensors_;
};

}  // namespace

std::vector<Tensor> list_tensors(const ModelSize& shape, const TypeMix& types, Random& random) {
  return TensorList(shape, types, random).build();
}

}  // namespace carat::synthetic
