#include "engine/multimodal/encoder_cache.h"

#include <algorithm>
#include <utility>

namespace carat {
namespace {

// A tail is one KV page of rows. Together they take 6 to 21 MiB.
constexpr int tail_rows = 64;
constexpr std::size_t kept_tails = 16;

}  // namespace

EncoderCache::EncoderCache(const ModelConfig& config, LoadOptions options)
    : width_(config.width),
      bidirectional_(config.bidirectional_images()),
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
  if (!tower_ && !options_.find_mmproj)
    throw Error("images need the model's mmproj file, and it was loaded without one");
  if (!tower_) tower_.emplace(gguf::File(options_.find_mmproj()), width_);
  if (!encoder_) encoder_ = make_encoder();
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

std::shared_ptr<ImageEmbeddings> EncoderCache::request(const Image& image, int first_row,
                                                       const std::stop_token& stop) {
  auto embeddings = std::make_shared<ImageEmbeddings>(ImageEmbeddings{image, stop});
  const auto tail = std::ranges::find(tails_, ImageData::of(image).digest, &Tail::digest);
  if (tail == tails_.end() || image.tokens() - first_row > tail_rows) {
    queue_.push_back(embeddings);
    return embeddings;
  }
  embeddings->first_row = std::max(image.tokens() - tail_rows, 0);
  embeddings->rows = tail->rows;
  embeddings->is_ready = true;
  return embeddings;
}

void EncoderCache::encode_piece() {
  for (; !queue_.empty(); queue_.pop_front()) {
    const std::shared_ptr<ImageEmbeddings> oldest = queue_.front().lock();
    if (!oldest || oldest->stop.stop_requested()) continue;
    try {
      encode_piece_of(*oldest);
    } catch (...) {
      oldest->failure = std::current_exception();
    }
    if (oldest->is_ready || oldest->failure) {
      oldest->progress = {};
      queue_.pop_front();
    }
    return;
  }
}

void EncoderCache::encode_piece_of(ImageEmbeddings& embeddings) {
  const ImageData& image = ImageData::of(embeddings.image);
  embeddings.rows.resize(image.tokens() * width_);
  embeddings.is_ready =
      encoder_->encode_piece(image, embeddings.rows, embeddings.progress, embeddings.stop);
  if (!embeddings.is_ready || std::ranges::count(tails_, image.digest, &Tail::digest) > 0) return;

  const std::span tail =
      std::span(embeddings.rows).last(std::min(image.tokens(), tail_rows) * width_);
  tails_.push_front({image.digest, {tail.begin(), tail.end()}});
  if (tails_.size() > kept_tails) tails_.pop_back();
}

}  // namespace carat
