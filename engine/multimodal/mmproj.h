// The multimodal projector (mmproj): the hyperparameters and weights of the vision and audio
// encoders in a GGUF file.
#pragma once

#include <array>
#include <functional>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "carat/gguf.h"
#include "engine/model/tensors.h"
#include "engine/multimodal/media.h"
#include "kernels/encoder_ops.h"

namespace carat::multimodal {

/// Whether a text model's file holds the vision weights too, as Ollama's do.
bool has_tower(const gguf::File& file);

/// The hyperparameters of a vision encoder.
struct VisionConfig {
  int text_width = 0;
  int width = 0;
  int layers = 0;  ///< 0 for 12B, which projects pixels without a vision transformer (ViT)
  int heads = 0;
  int ffn_width = 0;
  float epsilon = 1e-6F;
};

/// The ViT's patches have this many pixels along a side.
inline constexpr int patch_side = 16;

/// Reads an mmproj, or a text model that holds its vision tower. Throws Error for any other file,
/// and for one that was made for another width.
VisionConfig read_vision_config(const gguf::File& file, int text_width);

/// Returns the hyperparameters of Google's encoder for a text model of this width, if there is one.
std::optional<VisionConfig> published_vision_config(int text_width);

/// The hyperparameters of an audio encoder.
struct AudioConfig {
  int text_width = 0;
  int layers = 0;  ///< 0 for 12B, which projects samples without a conformer, and needs no more
  int width = 0;
  int heads = 0;
  int ffn_width = 0;
  int output_width = 0;
  std::array<int, 2> channels = {128, 32};  ///< after each of the convolutions that subsample
  int taps = 5;                             ///< of a layer's depthwise convolution
};

/// Reads an mmproj that read_vision_config has accepted. Throws Error if it has no audio encoder
/// that carat runs.
AudioConfig read_audio_config(const gguf::File& file, int text_width);

std::optional<AudioConfig> published_audio_config(int text_width);

/// Where the graph gets its weights. Names are as for Tensors.
class WeightSource {
 public:
  using Matrix = kernels::Matrix;
  using Vector = kernels::Vector;

  virtual ~WeightSource() = default;

  virtual bool has(const std::string& name) const = 0;
  /// Returns an F32 tensor of any shape.
  virtual Vector floats(const std::string& name, const std::vector<std::int64_t>& shape) = 0;
  Vector vector(const std::string& name, int size) { return floats(name, {size}); }
  virtual Matrix matrix(const std::string& name, int inputs, int outputs) = 0;
  /// Returns the clamp of a clipped linear, from `name`_min and `name`_max, either of which may be
  /// absent.
  virtual kernels::encoder::Bounds bounds(const std::string& name) = 0;
  /// Returns the matrix that embeds the red, green and blue planes of a patch.
  virtual Matrix patch_embedding(int side, int width) = 0;
  /// Returns the first `count` position embeddings for x, and those for y.
  virtual std::array<Matrix, 2> positions(int count, int width) = 0;
};

/// Checks each tensor of a file as it is asked for.
class FileSource final : public WeightSource {
 public:
  explicit FileSource(const gguf::File& file) : file_(file), tensors_(file, "the BF16 mmproj") {}

  bool has(const std::string& name) const override { return tensors_.has(name); }
  Vector floats(const std::string& name, const std::vector<std::int64_t>& shape) override {
    return tensors_.floats(name, shape);
  }
  Matrix matrix(const std::string& name, int inputs, int outputs) override {
    return tensors_.matrix(name, inputs, outputs);
  }
  kernels::encoder::Bounds bounds(const std::string& name) override;
  Matrix patch_embedding(int side, int width) override;
  std::array<Matrix, 2> positions(int count, int width) override;

  /// Throws Error if a tower has a tensor that its graph has not asked for.
  void refuse_unknown(Modality modality);

 private:
  const gguf::File& file_;
  Tensors tensors_;
};

/// Gives the sizes and types of a published BF16 file without its data, for the memory plan.
class PublishedSource final : public WeightSource {
 public:
  bool has(const std::string& /*name*/) const override { return true; }
  Vector floats(const std::string& /*name*/, const std::vector<std::int64_t>& shape) override {
    return Vector(zeros_).first(std::reduce(shape.begin(), shape.end(), 1, std::multiplies()));
  }
  Matrix matrix(const std::string& /*name*/, int inputs, int outputs) override {
    return {kernels::Format::bf16, outputs, inputs};
  }
  kernels::encoder::Bounds bounds(const std::string& /*name*/) override { return {}; }
  Matrix patch_embedding(int side, int width) override {
    return {kernels::Format::f32, width, 3 * side * side};
  }
  std::array<Matrix, 2> positions(int count, int width) override {
    const Matrix table = {kernels::Format::f32, count, width};
    return {table, table};
  }

 private:
  std::vector<float> zeros_ = std::vector<float>(1 << 16);  ///< more than any F32 tensor
};

/// Builds a vision encoder's graph, for images of up to ImageData::max_tokens cells in any
/// arrangement. It is written out in vision_graph.cpp.
kernels::encoder::Program build_program(const VisionConfig& config, WeightSource& source);

/// Builds an audio encoder's graph, for clips of up to Audio::piece_seconds. It is written out in
/// audio_graph.cpp.
kernels::encoder::Program build_program(const AudioConfig& config, WeightSource& source);

}  // namespace carat::multimodal
