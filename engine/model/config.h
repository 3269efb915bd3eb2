#pragma once

#include <optional>
#include <string>
#include <vector>

#include "carat/gguf.h"

namespace carat {

/// Sliding layers attend to a window of recent tokens, global layers to all of them.
struct AttentionShape {
  int head_size = 0;
  float rope_base = 0;
};

struct LayerShape {
  bool sliding = false;
  int head_size = 0;
  int heads = 0;
  int kv_heads = 0;
  int ffn_width = 0;
  int kv_source = 0;  ///< the layer whose cache this one reads: itself, if it owns one
};

/// Where there are any, every layer has them beside its own feed-forward network.
struct ExpertShape {
  int count = 0;
  int used = 0;  ///< by one token
  int width = 0;
};

struct ModelConfig {
  int vocabulary = 0;
  int width = 0;
  int per_layer_width = 0;  ///< 0 without per-layer embeddings
  int context = 0;
  int window = 0;
  int kv_layers = 0;  ///< the leading layers, which own a cache
  float epsilon = 0;
  float soft_cap = 0;  ///< 0 for none
  AttentionShape sliding;
  AttentionShape global;
  ExpertShape experts;
  std::vector<LayerShape> layers;

  int layer_count() const { return static_cast<int>(layers.size()); }

  /// Whether an image's tokens see each other on sliding layers. No key says so.
  bool bidirectional_images() const { return per_layer_width == 0; }

  /// "E2B", "12B" and so on: the name that a file gives itself is seldom of use.
  std::optional<std::string> published_size() const;
};

/// Throws Error, naming the key, unless the file is a Gemma 4 text model that the kernels can run.
ModelConfig read_config(const gguf::File& file);

class Keys;

/// An assistant has no cache of its own: each layer's `kv_source` is a layer of its target. Throws
/// Error, naming the key, unless it can read those.
ModelConfig read_assistant_shape(const Keys& keys, const ModelConfig& target);

}  // namespace carat
