#include "examples/carat/synth/noise.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <optional>

namespace carat::synthetic {
namespace {

using gguf::TensorType;

constexpr std::size_t field_value_count = 4096;  // stays in the first-level cache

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
  // The exponent of the power of two nearest to twice the scale, as the levels are halved.
  if (type == TensorType::mxfp4) return std::bit_cast<std::uint32_t>(std::abs(value) * 2.83F) >> 23;
  return half_bits(value);
}

/// The statistics of a quantised block that is filled with random bytes.
struct Block {
  float rms = 0;             ///< of its weights, if the scale is 1
  std::size_t scale_at = 0;  ///< in bytes
  float offset = 0;          ///< the half after the scale, as a multiple of it that centres them
};

std::optional<Block> block_of(TensorType type) {
  // Integers spread evenly over n values have a root mean square of about n / sqrt(12).
  const auto even = [](float values) { return values / std::sqrt(12.0F); };
  constexpr float codebook = 67.6F;
  constexpr float odd_scales = 18.5F;  // 1, 3, ..., 31, which multiply a grid's magnitudes
  // With codes q, group scales s and minima m, a weight is s q - mean(q) m.
  const auto with_minima = [&](float codes, float factors, std::size_t scale_at) {
    const float mean = (codes - 1) / 2;
    const float spread = even(codes) * 2 * even(factors);
    const float drift = mean * even(factors);
    return Block{std::sqrt(spread * spread + 2 * drift * drift), scale_at, mean};
  };
  // clang-format off
  switch (type) {
    case TensorType::q4_0: return Block{even(16)};
    case TensorType::q4_1: return Block{even(16), 0, -7.5F};
    case TensorType::q5_0: return Block{even(32)};
    case TensorType::q5_1: return Block{even(32), 0, -15.5F};
    case TensorType::q8_0: return Block{even(256)};
    case TensorType::q2_k: return with_minima(4, 16, 80);
    case TensorType::q3_k: return Block{even(8) * even(64), 108};
    case TensorType::q4_k: return with_minima(16, 64, 0);
    case TensorType::q5_k: return with_minima(32, 64, 0);
    case TensorType::q6_k: return Block{even(64) * even(256), 208};
    case TensorType::iq4_nl: return Block{codebook};
    case TensorType::iq4_xs: return Block{codebook * even(64)};
    case TensorType::iq3_s: return Block{7.6F * odd_scales};
    case TensorType::iq3_xxs: return Block{30.8F * odd_scales / 4};
    case TensorType::iq2_s:
    case TensorType::iq2_xs:
    case TensorType::iq2_xxs: return Block{24 * odd_scales / 8};
    case TensorType::mxfp4: return Block{5.85F};
    case TensorType::tq2_0: return Block{0.707F, 64};
    default: return {};
  }
  // clang-format on
}

/// Draws a field for weights whose root mean square is 1.
float unit_field(const std::optional<Block>& block, Random& random) {
  if (block) return random.between(0.5F, 1.5F) / block->rms;
  float bell = 0;
  for (int i = 0; i < 3; ++i) bell += random.between(-1, 1);
  return bell;
}

}  // namespace

MatrixNoise::MatrixNoise(TensorType type, float rms, std::uint64_t seed)
    : type_(type), random_(seed) {
  const std::optional<Block> block = block_of(type);
  const float offset = block ? block->offset : 0;
  field_at_ = block ? block->scale_at : 0;
  wide_field_ = type == TensorType::f32 || offset != 0;
  while (field_values_.size() < field_value_count) {
    const float size = rms * unit_field(block, random_);
    for (const float field : {size, -size})
      field_values_.push_back(field_bits(type, field) |
                              (offset != 0 ? half_bits(offset * field) << 16 : 0));
  }
}

template <typename Field>
void MatrixNoise::set_fields(std::span<std::byte> blocks) const {
  const std::size_t block_bytes = gguf::type_info(type_).block_bytes;
  for (std::size_t at = field_at_; at < blocks.size(); at += block_bytes) {
    Field field = 0;
    std::memcpy(&field, &blocks[at], sizeof field);
    field = static_cast<Field>(field_values_[field % field_value_count]);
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
  if (type_ == TensorType::tq2_0) {
    // Ternary weights use three of the four codes, so each 3 becomes a 1.
    for (std::byte& codes : blocks) codes &= ~((codes & std::byte{0x55}) << 1);
  }
  if (type_ == TensorType::mxfp4) {
    set_fields<std::uint8_t>(blocks);
  } else if (wide_field_) {
    set_fields<std::uint32_t>(blocks);
  } else {
    set_fields<std::uint16_t>(blocks);
  }
}

}  // namespace carat::synthetic
