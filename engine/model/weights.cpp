#include "engine/model/weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <string>

#include "engine/model/tensors.h"

namespace carat {
namespace {

using kernels::Matrix;
using kernels::Vector;

std::string layer_prefix(int layer) { return fmt::format("blk.{}.", layer); }

/// Whether global layers project keys and values with one matrix (K=V). No key says so: the larger
/// sizes simply leave `attn_v` out of every global layer.
bool global_keys_are_values(const Tensors& tensors, const ModelConfig& shape) {
  for (int l = 0; l < shape.kv_layers; ++l) {
    if (!shape.layers[l].sliding && tensors.has(layer_prefix(l) + "attn_v")) return false;
  }
  return true;
}

/// Suggests a file of the same size that carat can run, for the error about an unknown type.
std::string alternative_to(const ModelConfig& shape) {
  const std::optional<std::string> size = shape.published_size();
  if (!size) return "a Q4_K_M, Q4_0 or Q8_0 file";
  return fmt::format("a Q4_K_M, Q4_0 or Q8_0 file, such as google/gemma-4-{}-it-qat-q4_0-gguf",
                     *size);
}

/// Matmul needs a multiple of 32 rows, so a router for a few experts is copied and padded with
/// zeros.
void pad_router(LayerWeights::Experts& w) {
  constexpr int multiple = kernels::dimension_multiple;
  Matrix& router = w.ffn_gate_inp;
  if (router.rows % multiple == 0) return;
  const std::span rows(router.data, router.bytes());
  router.rows += multiple - router.rows % multiple;
  w.padded_router = std::make_unique<std::byte[]>(router.bytes());
  router.data = w.padded_router.get();
  std::ranges::copy(rows, w.padded_router.get());
}

LayerWeights::Experts find_experts(Tensors& tensors, const ModelConfig& shape,
                                   const std::string& prefix) {
  const int width = shape.width;
  const int count = shape.experts.count;
  const int hidden = shape.experts.width;
  const auto vector = [&](const char* name, int size) {
    return tensors.vector(prefix + name, size);
  };
  const auto stack = [&](const char* name, int inputs, int outputs) {
    const Matrix all = tensors.stack(prefix + name, inputs, outputs, count);
    return kernels::ExpertMatrices{all.row_range(0, outputs), outputs};
  };

  LayerWeights::Experts w;
  w.ffn_gate_inp = tensors.matrix(prefix + "ffn_gate_inp", width, count);
  pad_router(w);
  w.ffn_gate_inp_scale = vector("ffn_gate_inp.scale", width);
  w.pre_ffw_norm_2 = vector("pre_ffw_norm_2", width);
  if (tensors.has(prefix + "ffn_gate_exps")) {
    w.ffn_gate_exps = stack("ffn_gate_exps", width, hidden);
    w.ffn_up_exps = stack("ffn_up_exps", width, hidden);
  } else {
    const auto [fused, stride] = stack("ffn_gate_up_exps", width, 2 * hidden);
    w.ffn_gate_exps = {fused.row_range(0, hidden), stride};
    w.ffn_up_exps = {fused.row_range(hidden, hidden), stride};
  }
  w.ffn_down_exps = stack("ffn_down_exps", hidden, width);
  const char* ollama_name = "ffn_gate_inp.per_expert_scale";
  w.ffn_down_exps_scale =
      vector(tensors.has(prefix + ollama_name) ? ollama_name : "ffn_down_exps.scale", count);
  w.post_ffw_norm_1 = vector("post_ffw_norm_1", width);
  w.post_ffw_norm_2 = vector("post_ffw_norm_2", width);
  return w;
}

LayerWeights find_layer(Tensors& tensors, const ModelConfig& shape, int l, bool keys_are_values) {
  const std::string prefix = layer_prefix(l);
  const auto matrix = [&](const char* name, int inputs, int outputs) {
    return tensors.matrix(prefix + name, inputs, outputs);
  };
  const auto vector = [&](const char* name, int size) {
    return tensors.vector(prefix + name, size);
  };
  const LayerShape& layer = shape.layers[l];
  const int width = shape.width;
  const int query_width = layer.heads * layer.head_size;
  const int kv_width = layer.kv_heads * layer.head_size;

  LayerWeights w;
  w.attn_norm = vector("attn_norm", width);
  w.attn_q = matrix("attn_q", width, query_width);
  w.attn_q_norm = vector("attn_q_norm", layer.head_size);
  if (l < shape.kv_layers) {
    w.kv = {matrix("attn_k", width, kv_width), vector("attn_k_norm", layer.head_size), {}};
    if (!keys_are_values) w.kv->attn_v = matrix("attn_v", width, kv_width);
  } else {
    for (const char* dead : {"attn_k", "attn_k_norm", "attn_v"}) tensors.ignore(prefix + dead);
  }
  w.attn_output = matrix("attn_output", query_width, width);
  w.post_attention_norm = vector("post_attention_norm", width);

  w.ffn_norm = vector("ffn_norm", width);
  w.ffn_gate = matrix("ffn_gate", width, layer.ffn_width);
  w.ffn_up = matrix("ffn_up", width, layer.ffn_width);
  w.ffn_down = matrix("ffn_down", layer.ffn_width, width);
  w.post_ffw_norm = vector("post_ffw_norm", width);
  if (shape.experts.count > 0) w.experts = find_experts(tensors, shape, prefix);

  if (shape.per_layer_width > 0) {
    w.per_layer = {matrix("inp_gate", width, shape.per_layer_width),
                   matrix("proj", shape.per_layer_width, width), vector("post_norm", width)};
  }
  if (tensors.has(prefix + "layer_output_scale"))
    w.layer_output_scale = vector("layer_output_scale", 1).front();
  return w;
}

Vector find_rope_freqs(Tensors& tensors, const ModelConfig& shape) {
  const Vector divisors = tensors.vector("rope_freqs", shape.global.head_size / 2);
  for (const float divisor : divisors) {
    if (!(divisor > 0))
      tensors.fail("rope_freqs.weight", "positive numbers", fmt::to_string(divisor));
  }
  return divisors;
}

}  // namespace

std::vector<LayerWeights> find_layers(Tensors& tensors, const ModelConfig& shape) {
  std::vector<LayerWeights> layers;
  layers.reserve(shape.layers.size());
  const bool keys_are_values = global_keys_are_values(tensors, shape);
  for (int l = 0; l < shape.layer_count(); ++l)
    layers.push_back(find_layer(tensors, shape, l, keys_are_values && !shape.layers[l].sliding));
  return layers;
}

Weights find_weights(const gguf::File& file) {
  Weights w;
  w.config = read_config(file);
  const ModelConfig& shape = w.config;
  Tensors tensors(file, alternative_to(shape));

  const bool tied = !tensors.has("output");
  w.token_embd =
      tensors.matrix("token_embd", shape.width, shape.vocabulary, tied ? Use::whole : Use::one_row);
  w.output = tied ? w.token_embd : tensors.matrix("output", shape.width, shape.vocabulary);
  w.output_norm = tensors.vector("output_norm", shape.width);
  w.rope_freqs = find_rope_freqs(tensors, shape);
  if (shape.per_layer_width > 0) {
    const int width = shape.layer_count() * shape.per_layer_width;
    w.per_layer = {tensors.matrix("per_layer_token_embd", width, shape.vocabulary, Use::one_row),
                   tensors.matrix("per_layer_model_proj", shape.width, width),
                   tensors.vector("per_layer_proj_norm", shape.per_layer_width)};
  }

  w.layers = find_layers(tensors, shape);
  tensors.refuse_unknown();

  w.resident = tensors.data(Use::whole);
  w.lazy = tensors.data(Use::one_row);
  return w;
}

}  // namespace carat
