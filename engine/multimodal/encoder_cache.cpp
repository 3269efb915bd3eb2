#include "engine/multimodal/encoder_cache.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "engine/model/sizes.h"

namespace carat {
namespace {

// A tail is one KV page of rows. Together they take 6 to 21 MiB.
constexpr int tail_rows = 64;
constexpr std::size_t kept_tails = 16;

}  // namespace

EncoderCache::EncoderCache(const ModelConfig& config, LoadOptions options)
    : width_(config.width),
      bidirectional_images_(config.bidirectional_images()),
      conformer_audio_(config.conformer_audio()),
      options_(std::move(options)) {
  if (options_.mmproj.empty()) return;
  mmproj_.emplace(options_.mmproj);
  find_tower(Modality::image);
  try {
    find_tower(Modality::audio);
  } catch (const Error&) {
    // Images work all the same, and the first clip meets this error again.
  }
}

std::size_t EncoderCache::bytes_on(Modality modality, Device device) const {
  std::optional<kernels::Footprint> footprint;
  if (const auto& tower = slot(modality).tower) {
    footprint = tower->footprint(device, options_);
  } else if (!mmproj_ && options_.find_mmproj) {
    footprint = multimodal::published_footprint(width_, modality, device, options_);
  }
  return footprint ? footprint->weights + footprint->scratch : 0;
}

void EncoderCache::open(Modality modality) {
  const std::scoped_lock lock(opening_);
  if (!slot(modality).tower) find_tower(modality);
  if (!slot(modality).encoder) slot(modality).encoder = make_encoder(modality);
}

void EncoderCache::find_tower(Modality modality) {
  const bool is_audio = modality == Modality::audio;
  if (is_audio) check_takes_audio(width_);
  if (!mmproj_ && !options_.find_mmproj) {
    throw Error(fmt::format("{} the model's mmproj file, and it was loaded without one",
                            is_audio ? "audio needs" : "images need"));
  }

  const gguf::File file = mmproj_ ? *mmproj_ : gguf::File(options_.find_mmproj());
  multimodal::Tower tower(file, width_, modality);
  // The kinds differ in how many tokens a clip takes, and the chat format goes by the text model.
  if (is_audio && tower.is_conformer() != conformer_audio_) {
    throw Error(
        fmt::format("{}: this audio encoder is for another size of Gemma 4", file.path().string()));
  }
  slot(modality).tower = std::move(tower);
  if (!mmproj_) mmproj_ = file;
}

std::unique_ptr<multimodal::Encoder> EncoderCache::make_encoder(Modality modality) const {
  const auto make_on = [&](Device device) {
    return std::make_unique<multimodal::Encoder>(slot(modality).tower.value(), device, options_);
  };
  if (const std::optional<std::size_t> gpu_bytes = slot(modality).gpu_bytes) {
    // The memory was only planned, so another program may have taken it since.
    std::string reason = "the GPU has no room beside the model";
    try {
      if (bytes_on(modality, Device::cuda) <= *gpu_bytes) return make_on(Device::cuda);
    } catch (const Error& error) {
      reason = error.what();
    }
    if (options_.on_notice)
      options_.on_notice(fmt::format("using the CPU for {}: {}", name_of(modality), reason));
  }
  return make_on(Device::cpu);
}

std::shared_ptr<MediaEmbeddings> EncoderCache::request(const Media& media, int first_row,
                                                       const std::stop_token& stop) {
  auto embeddings = std::make_shared<MediaEmbeddings>(MediaEmbeddings{media, stop});
  const auto tail = std::ranges::find(tails_, media.digest, &Tail::digest);
  if (tail == tails_.end() || media.tokens - first_row > tail_rows) {
    queue_.push_back(embeddings);
    return embeddings;
  }
  embeddings->first_row = std::max(media.tokens - tail_rows, 0);
  embeddings->rows = tail->rows;
  embeddings->is_ready = true;
  return embeddings;
}

void EncoderCache::encode_piece() {
  for (; !queue_.empty(); queue_.pop_front()) {
    const std::shared_ptr<MediaEmbeddings> oldest = queue_.front().lock();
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

void EncoderCache::encode_piece_of(MediaEmbeddings& embeddings) {
  const Media& media = embeddings.media;
  const auto encode = [&](const auto& content) {
    return slot(media.modality())
        .encoder->encode_piece(content, embeddings.rows, embeddings.progress, embeddings.stop);
  };
  embeddings.rows.resize(media.tokens * width_);
  const Image* const image = std::get_if<Image>(&media.content);
  embeddings.is_ready =
      image != nullptr ? encode(ImageData::of(*image)) : encode(std::get<Audio>(media.content));
  if (!embeddings.is_ready || std::ranges::count(tails_, media.digest, &Tail::digest) > 0) return;

  const std::span tail =
      std::span(embeddings.rows).last(std::min(media.tokens, tail_rows) * width_);
  tails_.push_front({media.digest, {tail.begin(), tail.end()}});
  if (tails_.size() > kept_tails) tails_.pop_back();
}

}  // namespace carat
