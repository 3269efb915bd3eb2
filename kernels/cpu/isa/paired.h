// Eight lanes in two 128-bit registers, for any architecture.
#pragma once

#include "kernels/blocks.h"
#include "kernels/cpu/simd/eight.h"

namespace carat::kernels::cpu {
namespace {  // NOLINT(cert-dcl59-cpp): see eight.h

using Ints4 = Simd<std::int32_t, 4>;
using Floats4 = Simd<float, 4>;

template <class Isa>
struct PairedEight {
  using Ints = Pair<std::int32_t>;
  using Floats = Pair<float>;

  static Ints load_halves(const void* low, const void* high) {
    return {load_as<Ints::Register>(low), load_as<Ints::Register>(high)};
  }

  static Ints widen_bytes(std::uint64_t bytes) { return widen<std::uint8_t>(&bytes); }
  static Ints widen_pairs(const void* pairs) { return widen<std::uint16_t>(pairs); }

  template <int Stride>
  static Floats gather_f16(const void* first) {
    Half halves[8];
    for (int i = 0; i < 8; ++i)
      halves[i] = load_as<Half>(static_cast<const std::byte*>(first) + i * Stride);
    return {with_bits_of<Floats::Register>(Isa::load_f16(halves)),
            with_bits_of<Floats::Register>(Isa::load_f16(halves + 4))};
  }

  static Ints gather(auto word_of) {
    return {Ints4{word_of(0), word_of(1), word_of(2), word_of(3)},
            Ints4{word_of(4), word_of(5), word_of(6), word_of(7)}};
  }

  static Ints look_up(Codebook codebook, Ints codes) {
    return each([=](Ints4 four) { return Isa::look_up(codebook, four); }, codes);
  }

  static Ints quantise(const float* input, float factor) {
    // Adding 1.5 * 2^23 leaves the nearest integer in the low byte.
    std::int8_t bytes[32];
    for (int i = 0; i < 32; ++i)
      bytes[i] = static_cast<std::int8_t>(with_bits_of<int>(input[i] * factor + 0x1.8p23F));
    return load_as<Ints>(bytes);
  }

 private:
  template <class Narrow>
  static Ints widen(const void* from) {
    const auto narrow = load_as<Simd<Narrow, 8>>(from);
    return {__builtin_convertvector(__builtin_shufflevector(narrow, narrow, 0, 1, 2, 3),
                                    Ints::Register),
            __builtin_convertvector(__builtin_shufflevector(narrow, narrow, 4, 5, 6, 7),
                                    Ints::Register)};
  }
};

}  // namespace
}  // namespace carat::kernels::cpu
