// A model's hyperparameters, read from a GGUF file's metadata and checked.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "carat/gguf.h"
#include "engine/model/sizes.h"

namespace carat {

/// The KV cache has one pool of pages for all global layers and one for all sliding-window layers.
inline constexpr int global_pool = 0;
inline constexpr int sliding_pool = 1;

/// What all sliding-window layers, or all global layers, have in common.
struct AttentionShape {
  int head_size = 0;
  float rope_base = 0;
};

struct LayerShape {
  bool sliding = false;  ///< attends to a window of recent tokens, and not to all of them
  int head_size = 0;
  int heads = 0;
  int kv_heads = 0;
  int ffn_width = 0;
  int kv_source = 0;  ///< the layer whose KV cache this one reads: itself, if it owns one
};

struct ModelConfig {
  int vocabulary = 0;
  int width = 0;
  int per_layer_width = 0;  ///< 0 without per-layer embeddings
  int context = 0;
  int window = 0;
  int kv_layers = 0;  ///< how many of the first layers own a KV cache; the rest share theirs
  float epsilon = 0;
  float soft_cap = 0;  ///< 0 if the logits are not soft-capped
  AttentionShape sliding;
  AttentionShape global;
  ExpertShape experts;
  std::vector<LayerShape> layers;

  int layer_count() const { return static_cast<int>(layers.size()); }

  /// Whether an image's tokens attend to each other on sliding layers. No key says so: it is true
  /// of the sizes without per-layer embeddings.
  bool bidirectional_images() const { return per_layer_width == 0; }
  /// Whether its audio encoder, if it has one, is a conformer. No key says that either.
  bool conformer_audio() const { return per_layer_width > 0; }

  /// Returns "E2B", "12B" and so on, from the shapes. The name in a file is seldom of use.
  std::optional<std::string> published_size() const;
};

/// Throws Error, naming the key, unless the file is a Gemma 4 text model that the kernels can run.
ModelConfig read_config(const gguf::File& file);

class Keys;

/// Reads the config of an MTP drafter. It has no KV cache of its own, so each layer's `kv_source`
/// is a layer of `target`. Throws Error, naming the key, if its heads do not suit those caches.
ModelConfig read_drafter_config(const Keys& keys, const ModelConfig& target);

}  // namespace carat
