#include "engine/multimodal/encoder_cache.h"

#include <algorithm>
#include <utility>

namespace carat {
namespace {

// A page each: 6 to 21 MiB in all.
constexpr int tail_rows = 64;
constexpr std::size_t kept_tails = 16;

}  // namespace

EncoderCache::EncoderCache(const ModelConfig& shape, LoadOptions options)
    : width_(shape.width),
      bidirectional_(shape.bidirectional_images()),
      options_(std::move(options)) {
  if (!options_.mmproj.empty()) tower_.emplace(gguf::File(options_.mmproj), width_);
}

std::size_t EncoderCache::bytes_on(Device device) const {
  std::optional<kernels::Footprint> footprint;
  if (tower_) {
    footprint = tower_->footprint(device, options_);
  } else if (options_.find_mmproj) {
    footprint = vision::published_footprint(width_, device, options_);
  }
  return footprint ? footprint->weights + footprint->scratch : 0;
}

void EncoderCache::open() {
  const std::scoped_lock lock(opening_);
  if (tower_) return;
  if (!options_.find_mmproj)
    throw Error("images need the model's mmproj file, and it was loaded without one");
  tower_.emplace(gguf::File(options_.find_mmproj()), width_);
}

std::unique_ptr<vision::Encoder> EncoderCache::make_encoder() const {
  const auto make_on = [&](Device device) {
    return std::make_unique<vision::Encoder>(tower_.value(), device, options_);
  };
  if (gpu_bytes_) {
    // The memory was only planned, so another program may have taken it since.
    std::string reason = "the GPU has no room beside the model";
    try {
      if (bytes_on(Device::cuda) <= *gpu_bytes_) return make_on(Device::cuda);
    } catch (const Error& error) {
      reason = error.what();
    }
    if (options_.on_notice) options_.on_notice("using the CPU for images: " + reason);
  }
  return make_on(Device::cpu);
}

bool EncoderCache::encode(const ImageData& picture, int first, std::span<float> vectors,
                          const std::stop_token& stop) {
  const std::scoped_lock lock(encoding_);
  const std::span tail = vectors.last(std::min(picture.tokens(), tail_rows) * width_);
  const auto known = std::ranges::find(tails_, picture.digest, &Tail::digest);
  if (known != tails_.end() && picture.tokens() - first <= tail_rows) {
    std::ranges::copy(known->vectors, tail.begin());
    return true;
  }

  if (!encoder_) encoder_ = make_encoder();
  if (!encoder_->encode(picture, vectors, stop)) return false;
  if (known == tails_.end()) tails_.push_front({picture.digest, {tail.begin(), tail.end()}});
  if (tails_.size() > kept_tails) tails_.pop_back();
  return true;
}

}  // namespace carat
