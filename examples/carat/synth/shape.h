#pragma once

#include <string>

#include "carat/gguf.h"
#include "examples/carat/synth/model.h"

namespace carat::synthetic {

/// What tells one size of Gemma 4 from another.
struct Shape {
  std::string name;
  int layers = 0;
  int width = 0;
  int ffn_width = 0;
  int heads = 0;
  int sliding_kv_heads = 0;
  int global_kv_heads = 0;
  int global_every = 0;  ///< the last of each run of so many layers is global
  int window = 0;
  int shared_layers = 0;         ///< the last layers, which read an earlier layer's cache
  int per_layer_width = 0;       ///< 0 for the larger sizes, whose global keys are also values
  bool wide_shared_ffn = false;  ///< shared layers have twice the `ffn_width`
  int vocabulary = 262144;

  struct Experts {
    int count = 0;
    int used = 0;
    int width = 0;
  };
  Experts experts = {};

  static constexpr int sliding_head_size = 256;
  static constexpr int global_head_size = 512;

  bool is_global(int layer) const { return layer % global_every == global_every - 1; }
  bool owns_cache(int layer) const { return layer < layers - shared_layers; }
  bool has_values(int layer) const { return per_layer_width > 0 || !is_global(layer); }
  int head_size(int layer) const { return is_global(layer) ? global_head_size : sliding_head_size; }
  int kv_heads(int layer) const { return is_global(layer) ? global_kv_heads : sliding_kv_heads; }
  int ffn_width_of(int layer) const {
    return wide_shared_ffn && !owns_cache(layer) ? 2 * ffn_width : ffn_width;
  }
};

/// Throws Error for an unknown name.
Shape find_shape(const std::string& name);

void set_metadata(gguf::Writer& writer, const Shape& shape, const std::string& architecture);

/// Writes a twin of a shape that has no name: `options.shape` is not used.
void write_shape(const std::filesystem::path& path, const Shape& shape, const Options& options,
                 const OnProgress& on_progress = {});

}  // namespace carat::synthetic
