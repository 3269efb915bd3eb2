#include "engine/multimodal/vision_encoder.h"

#include <fmt/format.h>

#include <cmath>

#include "engine/memory/placement.h"
#include "engine/multimodal/mmproj.h"
#include "kernels/cpu/system.h"

namespace carat::vision {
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

Tower::Tower(const gguf::File& file, int text_width) : file_(file) {
  FileSource source(file_);
  program_ =
      std::make_shared<encoder::Program>(build_program(read_config(file_, text_width), source));
  source.refuse_unknown();
}

kernels::Footprint Tower::footprint(Device device, const LoadOptions& options) const {
  return open_device(device, options).encoder_footprint(*program_);
}

std::optional<kernels::Footprint> published_footprint(int text_width, Device device,
                                                      const LoadOptions& options) {
  const std::optional<Config> config = published_config(text_width);
  if (!config) return {};
  PublishedSource source;
  return open_device(device, options).encoder_footprint(build_program(*config, source));
}

Encoder::Encoder(Tower tower, Device device, const LoadOptions& options)
    : tower_(std::move(tower)) {
  const encoder::Program& program = *tower_.program_;
  advise_on_weights(program, kernels::cpu::read_now);
  backend_ = open_device(device, options).make_encoder(program);
  if (device == Device::cuda) advise_on_weights(program, kernels::cpu::unmap);
}

Encoder::~Encoder() = default;

bool Encoder::encode(const ImageData& image, std::span<float> embeddings,
                     const std::stop_token& stop) {
  encoder::Progress progress;
  while (!stop.stop_requested()) {
    if (encode_piece(image, embeddings, progress, stop)) return true;
  }
  return false;
}

bool Encoder::encode_piece(const ImageData& image, std::span<float> embeddings,
                           encoder::Progress& progress, const std::stop_token& stop) {
  const std::int64_t tokens = std::int64_t{image.columns} * image.rows;
  if (image.columns < 1 || tokens < 1 || tokens > ImageData::max_tokens ||
      std::ssize(image.rgb) != tokens * 3 * ImageData::cell * ImageData::cell) {
    throw Error(fmt::format("image: expected 1 to {} whole cells, found {} x {} in {} bytes",
                            ImageData::max_tokens, image.columns, image.rows, image.rgb.size()));
  }
  const std::int64_t floats = tokens * encoder::output_of(tower_.program_->ops.back()).width;
  if (std::ssize(embeddings) != floats)
    throw Error(fmt::format("embeddings: expected {} floats, found {}", floats, embeddings.size()));

  const encoder::Pixels pixels = {image.rgb.data(), image.columns * ImageData::cell,
                                  image.rows * ImageData::cell};
  if (!backend_->run_piece(pixels, embeddings, progress, stop)) return false;
  // Unlike a search, a count can be vectorised.
  if (std::ranges::count_if(embeddings, [](float value) { return !std::isfinite(value); }) > 0) {
    throw Error(
        fmt::format("{}: the vision encoder gave values that are not finite; the file may "
                    "be damaged",
                    tower_.file_.path().string()));
  }
  return true;
}

}  // namespace carat::vision
