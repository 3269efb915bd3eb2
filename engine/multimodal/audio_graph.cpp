// Both of Gemma 4's audio encoders, written once for every backend.
#include <fmt/format.h>

#include <cmath>
#include <numbers>

#include "carat/audio.h"
#include "engine/multimodal/audio_frames.h"
#include "engine/multimodal/graph_builder.h"

namespace carat::multimodal {
namespace {

// These hyperparameters are not stored in the file. Some files state another epsilon, in error.
constexpr float audio_epsilon = 1e-6F;
constexpr int attention_window = 12;
constexpr float attention_cap = 50;
constexpr float sinusoid_base = 10000;

class AudioGraph : GraphBuilder {
 public:
  AudioGraph(const AudioConfig& config, WeightSource& source)
      : GraphBuilder(source, audio_epsilon), config_(config) {}

  encoder::Program build() && {
    // 12B has no conformer: each frame of samples is projected straight to an embedding.
    const bool has_conformer = config_.layers > 0;
    const Buffer x = has_conformer ? conformer() : frames(frame_samples);
    linear(wide, "mm.a.input_projection", norm(branch, x), config_.text_width);
    constexpr int max_samples = Audio::piece_seconds * Audio::sample_rate;
    return finish({1, max_samples / (has_conformer ? mel_hop : frame_samples)});
  }

 private:
  Buffer frames(int width) { return add(encoder::Frames{{branch, width, 1}}); }

  Buffer conformer() {
    const Buffer halved = subsample(wide, 0, frames(mel_bins));
    const Buffer x =
        linear(residual, "a.input_projection", subsample(branch, 1, halved), config_.width);
    const Buffer distances =
        add(encoder::Sinusoids{sinusoid_base, {sinusoids, x.width, x.side, attention_window}});
    for (int l = 0; l < config_.layers; ++l) {
      const std::string layer = fmt::format("a.blk.{}.", l);
      add_feed_forward(x, layer, "");
      const Buffer attended = attention(layer, norm(branch, x, layer + "attn_pre_norm"), distances);
      add_normed(x, attended, layer + "attn_post_norm");
      add_convolution(x, layer);
      add_feed_forward(x, layer, "_1");
      norm(residual, x, layer + "ln2");
    }
    const int width = config_.output_width;
    return add(encoder::MatMul{.input = x,
                               .matrix = source().matrix("a.pre_encode.out", x.width, width),
                               .bias = source().vector("a.pre_encode.out.bias", width),
                               .output = {branch, width, x.side}});
  }

  Buffer subsample(Slot slot, int index, Buffer input) {
    const std::string name = fmt::format("a.conv1d.{}", index);
    const int input_channels = index == 0 ? 1 : config_.channels[0];
    const int channels = config_.channels[index];
    const int frequencies = input.width / input_channels / 2;
    return add(
        encoder::Subsample{.input = input,
                           .input_channels = input_channels,
                           .filters = source().floats(name, {3, 3, input_channels, channels}),
                           .epsilon = audio_epsilon,
                           .weights = source().vector(name + ".norm", channels),
                           .output = {slot, frequencies * channels, 2 * input.side}});
  }

  /// A layer has two FFNs, each of which adds half of its result.
  void add_feed_forward(Buffer x, const std::string& layer, const std::string& suffix) {
    const Buffer input = norm(branch, x, layer + "ffn_norm" + suffix);
    const Buffer hidden =
        linear(wide, layer + "ffn_up" + suffix, input, config_.ffn_width, Epilogue::silu);
    const Buffer fed = linear(branch, layer + "ffn_down" + suffix, hidden, x.width);
    add_normed(x, fed, layer + "ffn_post_norm" + suffix, 0.5F);
  }

  Buffer attention(const std::string& layer, Buffer input, Buffer distances) {
    const int width = config_.width;
    const int head_size = width / config_.heads;
    constexpr float ln2 = std::numbers::ln2_v<float>;
    const Buffer relative = linear(positions, layer + "attn_k_rel", distances, width);
    const Buffer attended = add(encoder::LocalAttention{
        .keys = linear(keys, layer + "attn_k", input, width),
        .values = linear(values, layer + "attn_v", input, width),
        .positions = relative,
        .query_weights = source().vector(layer + "per_dim_scale", head_size),
        .query_scale = 1 / std::sqrt(static_cast<float>(head_size)) / ln2,
        .key_scale = std::log1p(std::numbers::e_v<float>) / ln2,
        .cap = attention_cap,
        .output = linear(wide, layer + "attn_q", input, width)});
    return linear(branch, layer + "attn_out", attended, width);
  }

  /// Unlike the other branches, this one joins the residual stream without a norm.
  void add_convolution(Buffer x, const std::string& layer) {
    const Buffer input = norm(branch, x, layer + "conv_norm");
    const Buffer convolved = add(encoder::GatedConvolution{
        .input = linear(wide, layer + "conv_pw1", input, 2 * x.width),
        .filters = source().floats(layer + "conv_dw", {config_.taps, x.width}),
        .output = input});
    const Buffer hidden = norm(branch, convolved, layer + "norm_conv", /*silu=*/true);
    linear(residual, layer + "conv_pw2", hidden, x.width, Epilogue::add);
  }

  const AudioConfig& config_;
};

}  // namespace

encoder::Program build_program(const AudioConfig& config, WeightSource& source) {
  return AudioGraph(config, source).build();
}

}  // namespace carat::multimodal
