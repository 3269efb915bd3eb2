// A synthetic model's mmproj, with the keys and tensors that llama.cpp's converter writes.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "examples/carat/synth/tensors.h"

namespace carat::synthetic {
namespace {

void set_vision_metadata(gguf::Writer& writer, const ModelSize& text) {
  const VisionSize& shape = text.vision;
  const auto set = [&](std::string_view key, const auto& value) {
    writer.set(fmt::format("clip.vision.{}", key), value);
  };
  const auto set_count = [&](std::string_view key, std::uint32_t count) { set(key, count); };
  writer.set("general.architecture", "clip");
  writer.set("general.type", "mmproj");
  writer.set("general.name", std::string(text.short_name) + name_suffix);
  writer.set("clip.has_vision_encoder", true);
  set("projector_type", shape.layers > 0 ? "gemma4v" : "gemma4uv");
  set_count("projection_dim", text.width);
  set_count("image_size", 224);
  set_count("patch_size", 16);
  set_count("embedding_length", shape.width);
  set_count("feed_forward_length", shape.ffn_width);
  set_count("block_count", shape.layers);
  set_count("attention.head_count", std::max(shape.heads, 1));
  set("attention.layer_norm_epsilon", 1e-6F);
  set("image_mean", std::vector<float>(3, 0));
  set("image_std", std::vector<float>(3, 1));
}

/// Weights and biases are far enough from 1 and 0, and bounds tight enough, that leaving any out
/// changes the result.
class VisionTensorList {
 public:
  VisionTensorList(const VisionSize& shape, gguf::TensorType type, Random& random)
      : shape_(shape), type_(type), random_(random) {}

  std::vector<Tensor> build(int text_width) && {
    shape_.layers > 0 ? add_transformer() : add_encoder_free();
    tensors_.push_back(
        {"v.position_embd.weight", f32, {shape_.width, shape_.positions, 2}, 0.5F, {}});
    matrix("mm.input_projection", shape_.width, text_width);
    return std::move(tensors_);
  }

 private:
  static constexpr gguf::TensorType f32 = gguf::TensorType::f32;
  static constexpr gguf::TensorType f16 = gguf::TensorType::f16;

  static float root(int n) { return std::sqrt(static_cast<float>(n)); }

  void add_encoder_free() {
    constexpr int cell_values = 48 * 48 * 3;
    patch_embedding(cell_values);
    bias("v.patch_embd.bias", shape_.width);
    for (int norm = 1; norm <= 3; ++norm) {
      const int size = norm == 1 ? cell_values : shape_.width;
      weights(fmt::format("v.patch_norm.{}.weight", norm), size);
      bias(fmt::format("v.patch_norm.{}.bias", norm), size);
    }
  }

  void add_transformer() {
    patch_embedding(16 * 16 * 3).shape = {16, 16, 3, shape_.width};
    for (int l = 0; l < shape_.layers; ++l) add_layer(fmt::format("v.blk.{}.", l));
    if (shape_.clipped) return;
    bias("v.std_bias", shape_.width, root(shape_.width));
    weights("v.std_scale", shape_.width, 1 / root(shape_.width));
  }

  void add_layer(const std::string& layer) {
    const int width = shape_.width;
    const int head_size = width / shape_.heads;
    for (const char* norm : {"ln1", "attn_post_norm", "ln2", "ffn_post_norm"})
      weights(layer + norm + ".weight", width);
    weights(layer + "attn_q_norm.weight", head_size);
    // Scores spread by about 2, so that a patch attends to some others much more than the rest.
    weights(layer + "attn_k_norm.weight", head_size, 2 / root(head_size));
    for (const char* name : {"attn_q", "attn_k", "attn_v"}) linear(layer + name, width, width, 1);
    linear(layer + "attn_out", width, width, 0.4F);
    for (const char* name : {"ffn_gate", "ffn_up"})
      linear(layer + name, width, shape_.ffn_width, 1);
    linear(layer + "ffn_down", shape_.ffn_width, width, 0.4F);
  }

  Tensor& patch_embedding(int inputs) {
    Tensor& tensor = matrix("v.patch_embd", inputs, shape_.width);
    tensor.type = type_ == f16 ? f16 : f32;
    return tensor;
  }

  /// `typical` is about the root mean square of its inputs.
  void linear(const std::string& name, int inputs, int outputs, float typical) {
    matrix(name, inputs, outputs);
    if (!shape_.clipped) return;
    for (const char* side : {".input", ".output"}) {
      uniform(name + side + "_min", 1, -2 * typical, -typical);
      uniform(name + side + "_max", 1, typical, 2 * typical);
    }
  }

  Tensor& matrix(const std::string& name, int inputs, int outputs) {
    const bool whole_blocks = inputs % gguf::type_info(type_).block_weights == 0;
    return tensors_.emplace_back(Tensor{
        name + ".weight", whole_blocks ? type_ : f16, {inputs, outputs}, 1 / root(inputs), {}});
  }

  void weights(const std::string& name, int size, float typical = 1) {
    uniform(name, size, 0.5F * typical, 1.5F * typical);
  }

  void bias(const std::string& name, int size, float limit = 0.5F) {
    uniform(name, size, -limit, limit);
  }

  void uniform(const std::string& name, int size, float low, float high) {
    Tensor& tensor = tensors_.emplace_back(Tensor{name, f32, {size}, 0, std::vector<float>(size)});
    for (float& value : tensor.values) value = random_.between(low, high);
  }

  const VisionSize& shape_;
  gguf::TensorType type_;
  Random& random_;
  std::vector<Tensor> tensors_;
};

}  // namespace

void write_mmproj(const std::filesystem::path& path, const Options& options,
                  const OnProgress& on_progress) {
  const ModelSize text = find_shape(options.shape);
  const TypeMix types = find_types(options.types == "qat" ? "BF16" : options.types);
  Random random(options.seed);
  const std::vector<Tensor> tensors =
      VisionTensorList(text.vision, types.matrices, random).build(text.width);

  gguf::Writer writer(path);
  set_vision_metadata(writer, text);
  write_tensors(writer, tensors, random, on_progress);
}

}  // namespace carat::synthetic
