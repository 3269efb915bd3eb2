#include "engine/model/config.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <optional>

#include "engine/model/keys.h"
#include "gguf/printable.h"
#include "kernels/ops.h"

namespace carat {
namespace {

// These limits are several times the largest published size, yet no product of two overflows.
constexpr Range layer_counts = {1, 512};
constexpr Range head_counts = {1, 256};
constexpr Range token_counts = {1, 1 << 22};
constexpr Range widths = {kernels::dimension_multiple, 1 << 17, kernels::dimension_multiple};
constexpr Range per_layer_widths = {0, 4096, kernels::dimension_multiple};
constexpr Range head_sizes = {256, 512, 256};
constexpr int max_heads_per_kv_head = 16;

/// Says what the file is if carat does not run that kind of file, and otherwise returns nullopt.
std::optional<std::string> unsupported_kind(const gguf::File& file) {
  const auto type = file.get<std::string_view>("general.type", "model");
  if (type == "adapter") return "a LoRA adapter, not a whole model";
  if (type == "imatrix") return "an importance matrix for quantising, not a model";
  const auto architecture = file.get<std::string_view>("general.architecture");
  if (architecture == "clip") return "a vision or audio projector (mmproj), not a text model";
  const std::string name = gguf::printable(architecture);
  if (architecture.starts_with("gemma4-") || architecture.starts_with("gemma4_") ||
      architecture.starts_with("dflash")) {
    return fmt::format("a drafter for speculative decoding ('{}'), not a text model", name);
  }
  if (architecture != "gemma4")
    return fmt::format("a model of architecture '{}', and carat runs only 'gemma4'", name);
  return {};
}

AttentionShape read_attention(const Keys& keys, const std::string& suffix) {
  const int head_size = keys.integer("attention.key_length" + suffix, head_sizes);
  for (const char* key : {"attention.value_length", "rope.dimension_count"})
    keys.integer(key + suffix, {head_size, head_size}, head_size);
  return {head_size, keys.positive("rope.freq_base" + suffix)};
}

ExpertShape read_experts(const Keys& keys) {
  const int count = keys.integer("expert_count", {0, kernels::max_experts}, 0);
  if (count == 0) return {};
  return {count, keys.integer("expert_used_count", {1, std::min(count, kernels::max_used_experts)}),
          keys.integer("expert_feed_forward_length", widths)};
}

std::vector<LayerShape> read_layer_sizes(const Keys& keys, const ModelConfig& shape, int count) {
  const std::vector<bool> sliding = keys.flags("attention.sliding_window_pattern", count);
  const std::vector<int> heads = keys.integers("attention.head_count", count, head_counts);
  const std::vector<int> kv_heads = keys.integers("attention.head_count_kv", count, head_counts);
  const std::vector<int> ffn_widths = keys.integers("feed_forward_length", count, widths);

  std::vector<LayerShape> layers;
  layers.reserve(count);
  for (int l = 0; l < count; ++l) {
    layers.push_back({.sliding = sliding[l],
                      .head_size = (sliding[l] ? shape.sliding : shape.global).head_size,
                      .heads = heads[l],
                      .kv_heads = kv_heads[l],
                      .ffn_width = ffn_widths[l]});
  }
  return layers;
}

std::vector<LayerShape> read_layers(const Keys& keys, const ModelConfig& shape, int count) {
  std::vector<LayerShape> layers = read_layer_sizes(keys, shape, count);
  std::array<int, 2> last_owner = {-1, -1};  // global, sliding
  for (int l = 0; l < count; ++l) {
    if (l < shape.kv_layers) last_owner[layers[l].sliding] = l;
    layers[l].kv_source = last_owner[layers[l].sliding];
  }
  if (std::ranges::min(last_owner) < 0) {
    keys.fail("attention.sliding_window_pattern",
              fmt::format("sliding and global layers among the first {}", shape.kv_layers),
              "one kind");
  }
  return layers;
}

void check_head_ratio(const Keys& keys, const LayerShape& layer) {
  const unsigned ratio = layer.heads / layer.kv_heads;
  if (layer.heads % layer.kv_heads != 0 || !std::has_single_bit(ratio) ||
      ratio > max_heads_per_kv_head) {
    keys.fail("attention.head_count_kv", "one for every 1, 2, 4, 8 or 16 query heads",
              fmt::format("{} for {}", layer.kv_heads, layer.heads));
  }
}

void check_head_counts(const Keys& keys, const std::vector<LayerShape>& layers) {
  for (const LayerShape& layer : layers) {
    check_head_ratio(keys, layer);
    if (const int shared = layers[layer.kv_source].kv_heads; layer.kv_heads != shared) {
      keys.fail("attention.head_count_kv",
                fmt::format("{} where layer {}'s cache is shared", shared, layer.kv_source),
                fmt::to_string(layer.kv_heads));
    }
  }
}

}  // namespace

std::optional<std::string> ModelConfig::published_size() const {
  for (const ModelSize& size : published_sizes) {
    if (size.layers == layer_count() && size.width == width) return std::string(size.name);
  }
  return {};
}

ModelConfig read_config(const gguf::File& file) {
  if (const std::optional<std::string> kind = unsupported_kind(file))
    throw Error(fmt::format("{}: this is {}", file.path().string(), *kind));

  const Keys keys(file, "gemma4.");
  const int layers = keys.integer("block_count", layer_counts);
  ModelConfig shape;
  shape.width = keys.integer("embedding_length", widths);
  shape.per_layer_width = keys.integer("embedding_length_per_layer_input", per_layer_widths, 0);
  shape.context = keys.integer("context_length", token_counts);
  shape.window = keys.integer("attention.sliding_window", token_counts);
  shape.kv_layers = layers - keys.integer("attention.shared_kv_layers", {0, layers - 1}, 0);
  shape.epsilon = keys.positive("attention.layer_norm_rms_epsilon");
  shape.soft_cap = keys.positive_or_zero("final_logit_softcapping");
  shape.sliding = read_attention(keys, "_swa");
  shape.global = read_attention(keys, "");
  shape.experts = read_experts(keys);
  shape.layers = read_layers(keys, shape, layers);
  check_head_counts(keys, shape.layers);

  const std::size_t tokens = file.at("tokenizer.ggml.tokens").size();
  if (tokens == 0 || tokens > token_counts.max || tokens % kernels::dimension_multiple != 0) {
    throw Error(fmt::format(
        "{}: key 'tokenizer.ggml.tokens': expected a multiple of {} tokens up to {}, found {}",
        file.path().string(), kernels::dimension_multiple, token_counts.max, tokens));
  }
  shape.vocabulary = static_cast<int>(tokens);
  return shape;
}

ModelConfig read_drafter_config(const Keys& keys, const ModelConfig& target) {
  ModelConfig shape = target;
  shape.width = keys.integer("embedding_length", widths);
  shape.per_layer_width = 0;
  shape.kv_layers = 0;
  shape.experts = {};
  shape.layers = read_layer_sizes(keys, shape, keys.integer("block_count", layer_counts));
  for (LayerShape& layer : shape.layers) {
    const LayerShape& read = *std::ranges::find(target.layers.rbegin(), target.layers.rend(),
                                                layer.sliding, &LayerShape::sliding);
    layer.kv_source = read.kv_source;
    if (layer.kv_heads != read.kv_heads) {
      keys.fail("attention.head_count_kv", fmt::format("the model's {}", read.kv_heads),
                fmt::to_string(layer.kv_heads));
    }
    check_head_ratio(keys, layer);
  }
  return shape;
}

}  // namespace carat
