#include "engine/multimodal/encoder.h"

#include <fmt/format.h>

#include <cmath>

#include "engine/memory/placement.h"
#include "engine/multimodal/audio_frames.h"
#include "engine/multimodal/mmproj.h"
#include "kernels/cpu/system.h"

namespace carat::multimodal {
namespace {

namespace encoder = kernels::encoder;

kernels::ComputeDevice open_device(Device device, const LoadOptions& options) {
  return device == Device::cuda ? gpu_device(options) : host_device(options);
}

std::span<const std::byte> mapped(const kernels::Matrix& matrix) {
  return {matrix.data, matrix.bytes()};
}
std::span<const std::byte> mapped(kernels::Vector vector) { return std::as_bytes(vector); }

void advise_on_weights(const encoder::Program& program,
                       void (*advise)(std::span<const std::byte>)) {
  program.for_each_weight([&](const auto& weights) {
    if (!mapped(weights).empty()) advise(mapped(weights));
  });
}

}  // namespace

Tower::Tower(const gguf::File& file, int text_width, Modality modality)
    : file_(file), modality_(modality) {
  FileSource source(file_);
  // Every mmproj has a vision encoder, so a file of another kind or size is told by that.
  const VisionConfig vision = read_vision_config(file_, text_width);
  if (modality == Modality::image) {
    program_ = std::make_shared<encoder::Program>(build_program(vision, source));
  } else {
    const AudioConfig audio = read_audio_config(file_, text_width);
    program_ = std::make_shared<encoder::Program>(build_program(audio, source));
    is_conformer_ = audio.layers > 0;
  }
  source.refuse_unknown(modality);
}

kernels::Footprint Tower::footprint(Device device, const LoadOptions& options) const {
  return open_device(device, options).encoder_footprint(*program_);
}

std::optional<kernels::Footprint> published_footprint(int text_width, Modality modality,
                                                      Device device, const LoadOptions& options) {
  const auto footprint = [&](const auto& config) -> std::optional<kernels::Footprint> {
    if (!config) return {};
    PublishedSource source;
    return open_device(device, options).encoder_footprint(build_program(*config, source));
  };
  return modality == Modality::image ? footprint(published_vision_config(text_width))
                                     : footprint(published_audio_config(text_width));
}

Encoder::Encoder(Tower tower, Device device, const LoadOptions& options)
    : tower_(std::move(tower)), threads_(host_device(options).threads) {
  const encoder::Program& program = *tower_.program_;
  advise_on_weights(program, kernels::cpu::read_now);
  backend_ = open_device(device, options).make_encoder(program);
  if (device == Device::cuda) advise_on_weights(program, kernels::cpu::unmap);
}

bool Encoder::encode_piece(const ImageData& image, std::span<float> embeddings, Progress& progress,
                           const std::stop_token& stop) {
  const std::int64_t tokens = std::int64_t{image.columns} * image.rows;
  if (image.columns < 1 || tokens < 1 || tokens > ImageData::max_tokens ||
      std::ssize(image.rgb) != tokens * 3 * ImageData::cell * ImageData::cell) {
    throw Error(fmt::format("image: expected 1 to {} whole cells, found {} x {} in {} bytes",
                            ImageData::max_tokens, image.columns, image.rows, image.rgb.size()));
  }
  return run({image.columns * ImageData::cell, image.rows * ImageData::cell, image.rgb.data()},
             embeddings, progress, stop);
}

bool Encoder::encode_piece(const Audio& clip, std::span<float> embeddings, Progress& progress,
                           const std::stop_token& stop) {
  if (clip.seconds() > Audio::piece_seconds) {
    throw Error(fmt::format("audio: expected a piece of at most {} seconds, found {}",
                            Audio::piece_seconds, clip.seconds()));
  }
  if (progress.frames.empty()) {
    progress.frames = tower_.is_conformer_ ? log_mel_frames(clip.samples(), threads_)
                                           : raw_frames(clip.samples());
  }
  const int frames = static_cast<int>(progress.frames.size()) /
                     encoder::output_of(tower_.program_->ops.front()).width;
  return run({.width = 1, .height = frames, .frames = progress.frames.data()}, embeddings, progress,
             stop);
}

bool Encoder::run(const encoder::Source& source, std::span<float> embeddings, Progress& progress,
                  const std::stop_token& stop) {
  const encoder::Buffer output = encoder::output_of(tower_.program_->ops.back());
  const int floats = source.rows(output) * output.width;
  if (std::ssize(embeddings) != floats)
    throw Error(fmt::format("embeddings: expected {} floats, found {}", floats, embeddings.size()));
  if (floats == 0) return true;

  if (!backend_->run_piece(source, embeddings, progress.backend, stop)) return false;
  // Unlike a search, a count can be vectorised.
  if (std::ranges::count_if(embeddings, [](float value) { return !std::isfinite(value); }) > 0) {
    throw Error(fmt::format(
        "{}: the encoder for {} gave values that are not finite; the file may be damaged",
        tower_.file_.path().string(), name_of(tower_.modality_)));
  }
  return true;
}

}  // namespace carat::multimodal
