#include "engine/multimodal/mmproj.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "engine/model/keys.h"
#include "engine/model/sizes.h"
#include "engine/multimodal/audio_frames.h"
#include "gguf/printable.h"
#include "kernels/encoder_ops.h"

namespace carat::multimodal {
namespace {

namespace encoder = kernels::encoder;

constexpr Range tower_widths = {encoder::width_multiple, encoder::max_width,
                                encoder::width_multiple};
constexpr Range tower_counts = {1, 256};

[[noreturn]] void refuse(const gguf::File& file, const std::string& reason) {
  throw Error(fmt::format("{}: {}", file.path().string(), reason));
}

/// Returns whether the encoder is a vision transformer.
bool check_mmproj(const gguf::File& file) {
  const auto architecture = file.get<std::string_view>("general.architecture", "");
  if (architecture == "gemma4") refuse(file, "this is a text model, not a vision encoder (mmproj)");
  if (architecture != "clip") {
    refuse(file, fmt::format("this is a file of architecture '{}', not a vision encoder (mmproj)",
                             gguf::printable(architecture)));
  }
  if (!file.get<bool>("clip.has_vision_encoder", false))
    refuse(file, "this mmproj has no vision encoder");
  const auto type = file.get<std::string_view>(
      "clip.vision.projector_type", file.get<std::string_view>("clip.projector_type", ""));
  if (type != "gemma4v" && type != "gemma4uv") {
    refuse(file,
           fmt::format("this mmproj is of type '{}', and Gemma 4's are 'gemma4v' and 'gemma4uv'",
                       gguf::printable(type)));
  }
  return type == "gemma4v";
}

void check_text_width(const gguf::File& file, int text_width) {
  const std::vector<std::int64_t>& sizes = file.tensor("mm.input_projection.weight").shape;
  const std::int64_t width = sizes.empty() ? 1 : sizes.back();
  if (width == text_width) return;
  refuse(file, fmt::format("this vision encoder is for a model of width {}, and the model's is {}; "
                           "each size of Gemma 4 has its own mmproj",
                           width, text_width));
}

/// Returns whether the audio encoder is a conformer.
bool check_audio_type(const gguf::File& file) {
  // Ollama's blobs name the audio tensors in their own way, and reuse some of llama.cpp's names.
  if (has_tower(file))
    refuse(file, "carat does not read the audio encoder inside a model's own file; name an mmproj");
  if (!file.get<bool>("clip.has_audio_encoder", false))
    refuse(file, "this mmproj has no audio encoder; only E2B, E4B and 12B take audio");
  const auto type = file.get<std::string_view>("clip.audio.projector_type", "");
  if (type != "gemma4a" && type != "gemma4ua") {
    refuse(file, fmt::format("this audio encoder is of type '{}', and Gemma 4's are 'gemma4a' and "
                             "'gemma4ua'",
                             gguf::printable(type)));
  }
  return type == "gemma4a";
}

/// Returns a hyperparameter that only a tensor's shape tells.
int first_size(const gguf::File& file, const std::string& name, Range range) {
  const std::vector<std::int64_t>& sizes = file.tensor(name).shape;
  const std::int64_t size = sizes.empty() ? 1 : sizes.front();
  if (size >= range.min && size <= range.max && size % range.multiple == 0)
    return static_cast<int>(size);
  refuse(file, fmt::format("tensor '{}': expected a size of {} to {} in steps of {}, found {}",
                           name, range.min, range.max, range.multiple, size));
}

}  // namespace

bool has_tower(const gguf::File& file) {
  // Tools that strip the towers from a file leave their keys behind.
  return file.find("gemma4.vision.block_count") != nullptr &&
         file.find_tensor("v.patch_embd.weight") != nullptr;
}

VisionConfig read_vision_config(const gguf::File& file, int text_width) {
  const bool is_transformer = has_tower(file) || check_mmproj(file);
  check_text_width(file, text_width);

  const Keys keys(file, has_tower(file) ? "gemma4.vision." : "clip.vision.");
  VisionConfig config = {.text_width = text_width,
                         .width = keys.integer("embedding_length", tower_widths),
                         .epsilon = keys.positive("attention.layer_norm_epsilon")};
  if (!is_transformer) return config;

  constexpr int pooling = ImageData::cell / patch_side;
  keys.integer("patch_size", {patch_side, patch_side});
  keys.integer("projector.scale_factor", {pooling, pooling}, pooling);
  config.layers = keys.integer("block_count", tower_counts);
  config.ffn_width = keys.integer("feed_forward_length", tower_widths);
  config.heads = keys.integer("attention.head_count", tower_counts);
  if (config.width % config.heads != 0 ||
      std::ranges::count(encoder::head_sizes, config.width / config.heads) == 0) {
    keys.fail("attention.head_count",
              fmt::format("heads of size {}", fmt::join(encoder::head_sizes, " or ")),
              fmt::format("{} in a width of {}", config.heads, config.width));
  }
  return config;
}

std::optional<VisionConfig> published_vision_config(int text_width) {
  const auto size = std::ranges::find(published_sizes, text_width, &ModelSize::width);
  if (size == published_sizes.end()) return {};
  const VisionSize& vision = size->vision;
  return VisionConfig{text_width, vision.width, vision.layers, vision.heads, vision.ffn_width};
}

AudioConfig read_audio_config(const gguf::File& file, int text_width) {
  const bool is_conformer = check_audio_type(file);
  if (!is_conformer) return {text_width};

  const Keys keys(file, "clip.audio.");
  keys.integer("num_mel_bins", {mel_bins, mel_bins});
  constexpr Range channels = {8, encoder::max_channels, 8};
  // A layer's convolution begins with a matmul to twice the width.
  constexpr Range widths = {tower_widths.min, tower_widths.max / 2, tower_widths.multiple};
  const AudioConfig config = {
      .text_width = text_width,
      .layers = keys.integer("block_count", tower_counts),
      .width = keys.integer("embedding_length", widths),
      .heads = keys.integer("attention.head_count", tower_counts),
      .ffn_width = keys.integer("feed_forward_length", tower_widths),
      .output_width = first_size(file, "a.pre_encode.out.bias", tower_widths),
      .channels = {first_size(file, "a.conv1d.0.norm.weight", channels),
                   first_size(file, "a.conv1d.1.norm.weight", channels)},
      .taps = first_size(file, "a.blk.0.conv_dw.weight", {1, encoder::max_window})};
  if (config.width % config.heads != 0) {
    keys.fail("attention.head_count", fmt::format("a divisor of the width, {}", config.width),
              fmt::to_string(config.heads));
  }
  return config;
}

std::optional<AudioConfig> published_audio_config(int text_width) {
  const auto size = std::ranges::find(published_sizes, text_width, &ModelSize::width);
  if (size == published_sizes.end() || size->audio.width == 0) return {};
  const AudioSize& audio = size->audio;
  return AudioConfig{text_width,  audio.layers,      audio.width,
                     audio.heads, audio.ffn_width(), audio.output_width};
}

kernels::encoder::Bounds FileSource::bounds(const std::string& name) {
  kernels::encoder::Bounds bounds;
  if (has(name + "_min")) bounds.low = vector(name + "_min", 1).front();
  if (has(name + "_max")) bounds.high = vector(name + "_max", 1).front();
  if (bounds.low <= bounds.high) return bounds;
  tensors_.fail(name + "_min", fmt::format("a number up to the maximum of {}", bounds.high),
                fmt::to_string(bounds.low));
}

WeightSource::Matrix FileSource::patch_embedding(int side, int width) {
  const std::string name = "v.patch_embd";
  const bool is_flat = file_.tensor(name + ".weight").shape.size() == 2;
  return is_flat ? matrix(name, 3 * side * side, width) : tensors_.filters(name, side, 3, width);
}

std::array<WeightSource::Matrix, 2> FileSource::positions(int count, int width) {
  constexpr std::int64_t max_count = 1 << 16;
  const std::string name = "v.position_embd";
  const std::vector<std::int64_t>& sizes = file_.tensor(name + ".weight").shape;
  // A table of a size outside this range fails the check of its shape.
  const auto stored =
      static_cast<int>(std::clamp<std::int64_t>(sizes.size() > 1 ? sizes[1] : 0, count, max_count));
  const Matrix both = tensors_.stack(name, width, stored, 2);
  return {both.row_range(0, count), both.row_range(stored, count)};
}

void FileSource::refuse_unknown(Modality modality) {
  if (modality == Modality::audio) {
    for (const char* prefix : {"a.", "mm.a."}) tensors_.refuse_unknown(prefix);
    return;
  }
  tensors_.ignore("v.clamp_data");  // Ollama's packed copy of bounds that it also stores one by one
  for (const char* prefix : {"v.", "model.vision_tower.", "mm.input_projection."})
    tensors_.refuse_unknown(prefix);
}

}  // namespace carat::multimodal
