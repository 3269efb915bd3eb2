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

void set_audio_metadata(gguf::Writer& writer, const ModelSize& text) {
  const AudioSize& shape = text.audio;
  const auto set_count = [&](std::string_view key, std::uint32_t count) {
    writer.set(fmt::format("clip.audio.{}", key), count);
  };
  writer.set("clip.has_audio_encoder", true);
  writer.set("clip.audio.projector_type", shape.layers > 0 ? "gemma4a" : "gemma4ua");
  set_count("projection_dim", text.width);
  set_count("embedding_length", shape.width);
  set_count("feed_forward_length", shape.ffn_width());
  set_count("block_count", shape.layers);
  set_count("attention.head_count", std::max(shape.heads, 1));
  set_count("num_mel_bins", 128);
  writer.set("clip.audio.attention.layer_norm_epsilon", 1e-6F);
}

/// Weights and biases are far enough from 1 and 0, and bounds tight enough, that leaving any out
/// changes the result.
class TowerTensorList {
 protected:
  static constexpr gguf::TensorType f32 = gguf::TensorType::f32;
  static constexpr gguf::TensorType f16 = gguf::TensorType::f16;

  TowerTensorList(std::vector<Tensor>& tensors, gguf::TensorType type, bool clipped, Random& random)
      : tensors_(tensors), type_(type), clipped_(clipped), random_(random) {}

  static float root(int n) { return std::sqrt(static_cast<float>(n)); }

  gguf::TensorType type() const { return type_; }

  void floats(const std::string& name, std::vector<std::int64_t> shape, float rms) {
    tensors_.push_back({name + ".weight", f32, std::move(shape), rms, {}});
  }

  /// `typical` is about the root mean square of its inputs.
  void linear(const std::string& name, int inputs, int outputs, float typical) {
    matrix(name, inputs, outputs);
    if (!clipped_) return;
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

 private:
  std::vector<Tensor>& tensors_;
  gguf::TensorType type_;
  bool clipped_;
  Random& random_;
};

class VisionTensorList : TowerTensorList {
 public:
  VisionTensorList(std::vector<Tensor>& tensors, const VisionSize& shape, gguf::TensorType type,
                   Random& random)
      : TowerTensorList(tensors, type, shape.clipped, random), shape_(shape) {}

  void add(int text_width) {
    shape_.layers > 0 ? add_transformer() : add_encoder_free();
    floats("v.position_embd", {shape_.width, shape_.positions, 2}, 0.5F);
    matrix("mm.input_projection", shape_.width, text_width);
  }

 private:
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
    tensor.type = type() == f16 ? f16 : f32;
    return tensor;
  }

  const VisionSize& shape_;
};

class AudioTensorList : TowerTensorList {
 public:
  AudioTensorList(std::vector<Tensor>& tensors, const AudioSize& shape, gguf::TensorType type,
                  Random& random)
      : TowerTensorList(tensors, type, /*clipped=*/true, random), shape_(shape) {}

  void add(int text_width) {
    const bool has_conformer = shape_.layers > 0;
    if (has_conformer) add_conformer();
    matrix("mm.a.input_projection", has_conformer ? shape_.output_width : shape_.width, text_width);
  }

 private:
  void add_conformer() {
    floats("a.conv1d.0", {3, 3, 1, 128}, 1 / root(9));
    weights("a.conv1d.0.norm.weight", 128);
    floats("a.conv1d.1", {3, 3, 128, 32}, 1 / root(9 * 128));
    weights("a.conv1d.1.norm.weight", 32);
    matrix("a.input_projection", 32 * 32, shape_.width).type = f32;
    for (int l = 0; l < shape_.layers; ++l) add_layer(fmt::format("a.blk.{}.", l));
    matrix("a.pre_encode.out", shape_.width, shape_.output_width);
    bias("a.pre_encode.out.bias", shape_.output_width);
  }

  void add_layer(const std::string& layer) {
    const int width = shape_.width;
    for (const char* norm : {"ffn_norm", "ffn_post_norm", "ffn_norm_1", "ffn_post_norm_1",
                             "attn_pre_norm", "attn_post_norm", "conv_norm", "norm_conv", "ln2"})
      weights(layer + norm + ".weight", width);
    for (const char* suffix : {"", "_1"}) {
      linear(layer + "ffn_up" + suffix, width, shape_.ffn_width(), 1);
      linear(layer + "ffn_down" + suffix, shape_.ffn_width(), width, 0.4F);
    }
    for (const char* name : {"attn_q", "attn_k", "attn_v"}) linear(layer + name, width, width, 1);
    linear(layer + "attn_out", width, width, 0.4F);
    matrix(layer + "attn_k_rel", width, width);
    weights(layer + "per_dim_scale.weight", width / shape_.heads, 0.7F);
    linear(layer + "conv_pw1", width, 2 * width, 1);
    floats(layer + "conv_dw", {5, width}, 1 / root(5));
    linear(layer + "conv_pw2", width, width, 0.4F);
  }

  const AudioSize& shape_;
};

}  // namespace

void write_mmproj(const std::filesystem::path& path, const Options& options,
                  const OnProgress& on_progress) {
  const ModelSize text = find_shape(options.shape);
  const TypeMix types = find_types(options.types == "qat" ? "BF16" : options.types);
  Random random(options.seed);
  std::vector<Tensor> tensors;
  VisionTensorList(tensors, text.vision, types.matrices, random).add(text.width);

  gguf::Writer writer(path);
  set_vision_metadata(writer, text);
  if (text.audio.width > 0) {
    // With a generator of its own, the audio encoder has no bearing on the vision weights.
    Random audio_random(~options.seed);
    AudioTensorList(tensors, text.audio, types.matrices, audio_random).add(text.width);
    set_audio_metadata(writer, text);
  }
  write_tensors(writer, tensors, random, on_progress);
}

}  // namespace carat::synthetic
