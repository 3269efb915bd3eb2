#pragma once

#include <optional>

#include "carat/gguf.h"

namespace carat::vision {

/// Whether a text model's file holds the vision weights too, as Ollama's do.
bool has_tower(const gguf::File& file);

/// What tells one vision encoder from another.
struct Shape {
  int text_width = 0;
  int width = 0;
  int layers = 0;  ///< none in the encoder-free kind, which has no heads or feed-forward either
  int heads = 0;
  int ffn_width = 0;
  float epsilon = 1e-6F;
};

/// A transformer's patches have this many pixels along a side.
inline constexpr int patch_side = 16;

/// From an mmproj, or from a text model that holds its tower. Throws Error for any other file, and
/// for one that was made for another width.
Shape read_shape(const gguf::File& file, int text_width);

std::optional<Shape> published_shape(int text_width);

}  // namespace carat::vision
