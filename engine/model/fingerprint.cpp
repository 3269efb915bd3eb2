#include "engine/model/fingerprint.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <bit>
#include <span>

namespace carat {
namespace {

// Each sample may cost a read from the disk, and a model has some hundreds of large tensors.
constexpr std::size_t max_unsampled_bytes = 1 << 20;
constexpr std::size_t samples_per_tensor = 8;
constexpr std::size_t sample_bytes = 1024;

template <typename Range>
void absorb(Fingerprint& into, const Range& range) {
  const std::span bytes = std::as_bytes(std::span(range));
  const std::array both = {into,
                           std::bit_cast<Fingerprint>(XXH3_128bits(bytes.data(), bytes.size()))};
  into = std::bit_cast<Fingerprint>(XXH3_128bits(both.data(), sizeof both));
}

}  // namespace

Fingerprint fingerprint_of(const gguf::File& file) {
  Fingerprint fingerprint = {};
  for (const gguf::Tensor& tensor : file.tensors()) {
    absorb(fingerprint, tensor.name);
    absorb(fingerprint, std::array{tensor.type});
    absorb(fingerprint, tensor.shape);
    if (tensor.data.size() <= max_unsampled_bytes) {
      absorb(fingerprint, tensor.data);
      continue;
    }
    const std::size_t stride = (tensor.data.size() - sample_bytes) / (samples_per_tensor - 1);
    for (std::size_t i = 0; i < samples_per_tensor; ++i)
      absorb(fingerprint, tensor.data.subspan(i * stride, sample_bytes));
  }
  return fingerprint;
}

Fingerprint fingerprint_of(const gguf::File& file, const ModelConfig& config) {
  Fingerprint fingerprint = fingerprint_of(file);
  absorb(fingerprint, std::array{config.window, config.kv_layers, config.experts.used});
  absorb(fingerprint,
         std::array{config.epsilon, config.sliding.rope_base, config.global.rope_base});
  for (const LayerShape& layer : config.layers)
    absorb(fingerprint, std::array{layer.sliding ? 1 : 0, layer.kv_source});
  return fingerprint;
}

}  // namespace carat
