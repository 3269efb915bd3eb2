#include "examples/synth/twin_noise.h"

#include <bit>
#include <cmath>
#include <cstring>

namespace carat::twin {
namespace {

using gguf::TensorType;

constexpr std::size_t palette_size = 4096;  // stays in the first-level cache

/// Rounds towards zero. The value is within the range of a half.
std::uint32_t half_bits(float value) {
  const std::uint32_t sign = std::signbit(value) ? 0x8000 : 0;
  const float size = std::abs(value);
  if (size < 0x1p-14F) return sign | static_cast<std::uint32_t>(size * 0x1p24F);
  return sign | ((std::bit_cast<std::uint32_t>(size) >> 13) - ((127 - 15) << 10));
}

std::uint32_t field_bits(TensorType type, float value) {
  if (type == TensorType::f32) return std::bit_cast<std::uint32_t>(value);
  if (type == TensorType::bf16) return std::bit_cast<std::uint32_t>(value) >> 16;
  return half_bits(value);
}

/// A field for weights whose root mean square is 1.
float unit_field(TensorType type, Random& random) {
  // Integers spread evenly over n values have a root mean square of about n / sqrt(12).
  const auto rms_of = [](float values) { return values / std::sqrt(12.0F); };
  if (type == TensorType::q4_0) return random.between(0.5F, 1.5F) / rms_of(16);
  if (type == TensorType::q8_0) return random.between(0.5F, 1.5F) / rms_of(256);
  if (type == TensorType::q6_k) return random.between(0.5F, 1.5F) / (rms_of(64) * rms_of(256));
  float bell = 0;
  for (int i = 0; i < 3; ++i) bell += random.between(-1, 1);
  return bell;
}

}  // namespace

MatrixNoise::MatrixNoise(TensorType type, float rms, std::uint64_t seed)
    : type_(type), random_(seed) {
  while (palette_.size() < palette_size) {
    const float field = rms * unit_field(type, random_);
    palette_.push_back(field_bits(type, field));
    palette_.push_back(field_bits(type, -field));
  }
}

template <typename Field>
void MatrixNoise::paint(std::span<std::byte> blocks) const {
  const std::size_t block_bytes = gguf::type_info(type_).block_bytes;
  const std::size_t field_at = type_ == TensorType::q6_k ? block_bytes - sizeof(Field) : 0;
  for (std::size_t at = field_at; at < blocks.size(); at += block_bytes) {
    Field field = 0;
    std::memcpy(&field, &blocks[at], sizeof field);
    field = static_cast<Field>(palette_[field % palette_size]);
    std::memcpy(&blocks[at], &field, sizeof field);
  }
}

void MatrixNoise::fill(std::span<std::byte> blocks) {
  Random random(random_.bits());  // a local stays in a register, as no byte written can alias it
  for (std::size_t at = 0; at < blocks.size(); at += sizeof(std::uint64_t)) {
    const std::uint64_t bits = random.bits();
    std::memcpy(&blocks[at], &bits, sizeof bits);
  }
  if (type_ == TensorType::q8_0) {
    // No quantiser writes -128, and kernels rely on that.
    for (std::byte& value : blocks) value = value == std::byte{0x80} ? std::byte{0} : value;
  }
  if (type_ == TensorType::f32) {
    paint<std::uint32_t>(blocks);
  } else {
    paint<std::uint16_t>(blocks);
  }
}

}  // namespace carat::twin
