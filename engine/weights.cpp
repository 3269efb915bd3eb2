#include "engine/weights.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <string>

#include "gguf/printable.h"

namespace carat {
namespace {

using kernels::Format;
using kernels::Matrix;
using kernels::Vector;

std::optional<Format> format_of(gguf::TensorType type) {
  for (const kernels::FormatInfo& info : kernels::formats) {
    if (gguf::type_info(type).name == info.name) return info.format;
  }
  return {};
}

/// How much of a tensor one token reads.
enum class Use { whole, one_row, nothing };

/// Finds tensors by their name, less ".weight", and their expected shape. The file has already
/// checked that their data is aligned, lies inside it, and is whole blocks.
class Tensors {
 public:
  explicit Tensors(const gguf::File& file) : file_(file) {}

  bool has(const std::string& name) const { return file_.find_tensor(name + ".weight") != nullptr; }

  Matrix matrix(const std::string& name, int inputs, int outputs, Use use = Use::whole) {
    const gguf::Tensor& tensor = take(name, {inputs, outputs}, use);
    const std::optional<Format> format = format_of(tensor.type);
    if (!format) {
      fail(tensor.name, "type Q4_0, Q6_K, Q8_0, BF16, F16 or F32, as in Google's QAT files",
           gguf::type_info(tensor.type).name);
    }
    return {*format, outputs, inputs, tensor.data.data()};
  }

  Vector vector(const std::string& name, int size) {
    const gguf::Tensor& tensor = take(name, {size}, Use::whole);
    if (tensor.type != gguf::TensorType::f32)
      fail(tensor.name, "type F32", gguf::type_info(tensor.type).name);
    return {reinterpret_cast<const float*>(tensor.data.data()), static_cast<std::size_t>(size)};
  }

  void ignore(const std::string& name) {
    uses_[file_.find_tensor(name + ".weight")] = Use::nothing;
  }

  /// To pass over a layer's tensor, such as a scale, would give wrong output without a word.
  void refuse_unknown() const {
    for (const gguf::Tensor& tensor : file_.tensors()) {
      if (tensor.name.starts_with("blk.") && !uses_.contains(&tensor))
        fail(tensor.name, "only the tensors of a dense Gemma 4 layer", "this unknown one");
    }
  }

  /// In the file's order.
  std::vector<std::span<const std::byte>> data(Use wanted) const {
    std::vector<std::span<const std::byte>> ranges;
    for (const auto& [tensor, use] : uses_) {
      if (use == wanted) ranges.push_back(tensor->data);
    }
    return ranges;
  }

  [[noreturn]] void fail(std::string_view name, std::string_view expected,
                         std::string_view found) const {
    throw Error(fmt::format("{}: tensor '{}': expected {}, found {}", file_.path().string(),
                            gguf::printable(name), expected, found));
  }

 private:
  const gguf::Tensor& take(const std::string& name, const std::vector<std::int64_t>& shape,
                           Use use) {
    const gguf::Tensor& tensor = file_.tensor(name + ".weight");
    if (tensor.shape != shape) {
      fail(tensor.name, fmt::format("shape {}", fmt::join(shape, " x ")),
           fmt::format("{}", fmt::join(tensor.shape, " x ")));
    }
    uses_[&tensor] = use;
    return tensor;
  }

  const gguf::File& file_;
  std::map<const gguf::Tensor*, Use> uses_;
};

std::string layer_prefix(int layer) { return fmt::format("blk.{}.", layer); }

/// No key says so: the larger sizes simply leave `attn_v` out of every global layer.
bool global_keys_are_values(const Tensors& tensors, const Hyperparameters& shape) {
  for (int l = 0; l < shape.kv_layers; ++l) {
    if (!shape.layers[l].sliding && tensors.has(layer_prefix(l) + "attn_v")) return false;
  }
  return true;
}

LayerWeights find_layer(Tensors& tensors, const Hyperparameters& shape, int l,
                        bool keys_are_values) {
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
  if (layer.kv_source == l) {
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

  if (shape.per_layer_width > 0) {
    w.per_layer = {matrix("inp_gate", width, shape.per_layer_width),
                   matrix("proj", shape.per_layer_width, width), vector("post_norm", width)};
  }
  if (tensors.has(prefix + "layer_output_scale"))
    w.layer_output_scale = vector("layer_output_scale", 1).front();
  return w;
}

Vector find_rope_freqs(Tensors& tensors, const Hyperparameters& shape) {
  const Vector divisors = tensors.vector("rope_freqs", shape.global.head_size / 2);
  for (const float divisor : divisors) {
    if (!(divisor > 0))
      tensors.fail("rope_freqs.weight", "positive numbers", fmt::to_string(divisor));
  }
  return divisors;
}

}  // namespace

Weights find_weights(const gguf::File& file) {
  Weights w;
  w.shape = read_hyperparameters(file);
  const Hyperparameters& shape = w.shape;
  Tensors tensors(file);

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

  const bool keys_are_values = global_keys_are_values(tensors, shape);
  for (int l = 0; l < shape.layer_count(); ++l)
    w.layers.push_back(find_layer(tensors, shape, l, keys_are_values && !shape.layers[l].sliding));
  tensors.refuse_unknown();

  w.resident = tensors.data(Use::whole);
  w.lazy = tensors.data(Use::one_row);
  return w;
}

}  // namespace carat
