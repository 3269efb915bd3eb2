// The five sizes of Gemma 4 that Google has published. A model's hyperparameters always come from
// its file. This table names a file's size, describes a file that is not yet downloaded, and gives
// synthetic models their shapes.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "carat/error.h"

namespace carat {

/// In an MoE model, every layer has these experts beside its dense FFN. Otherwise all are 0.
struct ExpertShape {
  int count = 0;
  int used = 0;  ///< how many a token is routed to
  int width = 0;
};

struct VisionSize {
  int width = 0;
  int positions = 0;  ///< position embeddings along each side of an image
  int layers = 0;     ///< 0 in the encoder-free kind, which has no heads or FFN either
  int heads = 0;
  int ffn_width = 0;
  /// Whether it clips its matmuls' inputs and outputs. Otherwise it standardises its result.
  bool clipped = false;
};

/// 26B and 31B have no audio encoder, and so a width of 0.
struct AudioSize {
  int width = 0;
  int layers = 0;  ///< 0 in the encoder-free kind, whose width is the samples of a token
  int heads = 0;
  int output_width = 0;

  int ffn_width() const { return layers > 0 ? 4 * width : 0; }
};

struct ModelSize {
  std::string_view short_name = {};  ///< as commands and file names spell it
  std::string_view name = {};        ///< as Google's repositories spell it
  int layers = 0;
  int width = 0;
  int ffn_width = 0;
  int heads = 0;
  int sliding_kv_heads = 0;
  int global_kv_heads = 0;
  int global_every = 0;  ///< the last of each run of so many layers is global
  int window = 0;
  int shared_layers = 0;         ///< how many of the last layers read an earlier layer's KV cache
  int per_layer_width = 0;       ///< 0 without per-layer embeddings; global layers then have K=V
  bool wide_shared_ffn = false;  ///< the layers that share a cache have twice the `ffn_width`
  ExpertShape experts = {};
  VisionSize vision = {};
  AudioSize audio = {};
  int vocabulary = 262144;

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

inline constexpr VisionSize small_vision = {768, 10240, 16, 12, 3072, true};
inline constexpr VisionSize large_vision = {1152, 10240, 27, 16, 4304};
inline constexpr AudioSize conformer_audio = {1024, 12, 8, 1536};

// clang-format off
inline constexpr std::array<ModelSize, 5> published_sizes = {{
    //                                     KV heads  global        shared per-  wide
    //              layers width  FFN heads slid. gl. every window layers layer FFN    experts
    {"e2b", "E2B",     35, 1536,  6144,  8,   1,  1,   5,    512,   20,   256, true,  {},            small_vision, conformer_audio},
    {"e4b", "E4B",     42, 2560, 10240,  8,   2,  2,   6,    512,   18,   256, false, {},            small_vision, conformer_audio},
    {"12b", "12B",     48, 3840, 15360, 16,   8,  1,   6,   1024,    0,     0, false, {},            {3840, 1120}, {640}},
    {"26b", "26B-A4B", 30, 2816,  2112, 16,   8,  2,   6,   1024,    0,     0, false, {128, 8, 704}, large_vision},
    {"31b", "31B",     60, 5376, 21504, 32,  16,  4,   6,   1024,    0,     0, false, {},            large_vision},
}};
// clang-format on

/// Throws if the published size of this width has no audio encoder. Call it before looking for an
/// mmproj, so that none is downloaded in vain.
inline void check_takes_audio(int width) {
  for (const ModelSize& size : published_sizes) {
    if (size.width != width || size.audio.width > 0) continue;
    throw Error("Gemma 4 " + std::string(size.name) + " takes no audio; only E2B, E4B and 12B do");
  }
}

}  // namespace carat
