// Both of Gemma 4's vision encoders, written once for every backend.
#include <fmt/format.h>

#include <cmath>

#include "engine/multimodal/graph_builder.h"
#include "engine/multimodal/image_data.h"

namespace carat::multimodal {
namespace {

// These hyperparameters are not stored in the file.
constexpr float rope_base = 100;
constexpr float layer_norm_epsilon = 1e-5F;

class VisionGraph : GraphBuilder {
 public:
  VisionGraph(const VisionConfig& config, WeightSource& source)
      : GraphBuilder(source, config.epsilon), config_(config) {}

  encoder::Program build() && {
    const Buffer cells = config_.layers > 0 ? transformer() : encoder_free();
    linear(wide, "mm.input_projection", norm(branch, cells), config_.text_width);
    return finish({ImageData::cell, ImageData::max_tokens * ImageData::cell});
  }

 private:
  /// 12B has no vision transformer: each cell's pixels are projected straight to an embedding.
  Buffer encoder_free() {
    const Buffer pixels = patchify(ImageData::cell, 0, 1);
    layer_norm("v.patch_norm.1", pixels);
    const Buffer x = embed(pixels, source().vector("v.patch_embd.bias", config_.width));
    layer_norm("v.patch_norm.2", x);
    add_positions(x);
    layer_norm("v.patch_norm.3", x);
    return x;
  }

  Buffer transformer() {
    const Buffer x = embed(patchify(patch_side, -1, 1), {});
    add_positions(x);
    for (int l = 0; l < config_.layers; ++l) {
      const std::string layer = fmt::format("v.blk.{}.", l);
      const Buffer attended = attention(layer, norm(branch, x, layer + "ln1"));
      add_normed(x, attended, layer + "attn_post_norm");
      const Buffer fed = feed_forward(layer, norm(branch, x, layer + "ln2"));
      add_normed(x, fed, layer + "ffn_post_norm");
    }
    return pool(x);
  }

  Buffer attention(const std::string& layer, Buffer input) {
    const int head_size = config_.width / config_.heads;
    const Buffer attended =
        add(encoder::Attention{.keys = linear(keys, layer + "attn_k", input, config_.width),
                               .values = linear(values, layer + "attn_v", input, config_.width),
                               .head_size = head_size,
                               .epsilon = config_.epsilon,
                               .query_weights = source().vector(layer + "attn_q_norm", head_size),
                               .key_weights = source().vector(layer + "attn_k_norm", head_size),
                               .rope_base = rope_base,
                               .output = linear(wide, layer + "attn_q", input, config_.width)});
    return linear(branch, layer + "attn_out", attended, config_.width);
  }

  Buffer feed_forward(const std::string& layer, Buffer input) {
    linear(wide, layer + "ffn_gate", input, config_.ffn_width);
    const Buffer hidden = linear(wide, layer + "ffn_up", input, config_.ffn_width, Epilogue::geglu);
    return linear(branch, layer + "ffn_down", hidden, config_.width);
  }

  /// Average pooling over each cell's patches, scaled by sqrt(width). 26B and 31B standardise it.
  Buffer pool(Buffer x) {
    constexpr int pooling = ImageData::cell / patch_side;
    encoder::Pool op = {.input = x,
                        .factor = std::sqrt(static_cast<float>(x.width)) / (pooling * pooling),
                        .output = {wide, x.width, ImageData::cell}};
    // Some converters leave these two under the names that they have in transformers.
    for (const std::string prefix : {"v.", "model.vision_tower."}) {
      if (!source().has(prefix + "std_bias") && !source().has(prefix + "std_scale")) continue;
      op.centre = source().vector(prefix + "std_bias", x.width);
      op.weights = source().vector(prefix + "std_scale", x.width);
      break;
    }
    return add(op);
  }

  Buffer patchify(int side, float black, float white) {
    return add(encoder::Patchify{(white - black) / 255, black, {wide, 3 * side * side, side}});
  }

  Buffer embed(Buffer pixels, kernels::Vector bias) {
    return add(encoder::MatMul{.input = pixels,
                               .matrix = source().patch_embedding(pixels.side, config_.width),
                               .bias = bias,
                               .output = {residual, config_.width, pixels.side}});
  }

  void add_positions(Buffer x) {
    const int longest_side = ImageData::max_tokens * ImageData::cell / x.side;
    const auto [across, down] = source().positions(longest_side, x.width);
    add(encoder::AddPositions{across, down, x});
  }

  void layer_norm(const std::string& name, Buffer x) {
    add(encoder::Norm{.input = x,
                      .centred = true,
                      .epsilon = layer_norm_epsilon,
                      .weights = source().vector(name, x.width),
                      .bias = source().vector(name + ".bias", x.width),
                      .output = x});
  }

  const VisionConfig& config_;
};

}  // namespace

encoder::Program build_program(const VisionConfig& config, WeightSource& source) {
  return VisionGraph(config, source).build();
}

}  // namespace carat::multimodal
