// Vectors of eight 32-bit lanes, in which every instruction set unpacks weights. Where registers
// are narrower, such a vector is a Pair of them. An Isa's `Eight` has the types Ints and Floats,
// with the usual operators, and what those cannot say:
//
//   load_halves(low, high)       16 bytes from each place
//   widen_bytes, widen_pairs     eight unsigned bytes, or eight 16-bit words, one to a lane
//   gather_f16<stride>(first)    eight halves, `stride` bytes apart, as floats
//   gather(word_of)              word_of(lane) in each lane, where that is a load from a table
//   look_up(codebook, codes)     each byte's level in the codebook
//   quantise(floats, factor)     32 floats times a factor, as the nearest signed bytes
#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

#include "kernels/cpu/simd/vector.h"

namespace carat::kernels::cpu {
// Several instruction sets compile this, and each must keep its own copy.
namespace {  // NOLINT(cert-dcl59-cpp)

template <class Element, int Lanes>
struct SimdOf {
  using Type [[gnu::vector_size(sizeof(Element) * Lanes)]] = Element;
};
template <class Element, int Lanes>
using Simd = typename SimdOf<Element, Lanes>::Type;

template <class Element>
struct Pair {
  using Register = Simd<Element, 4>;
  Register low, high;

  Pair() = default;
  Pair(Register low, Register high) : low(low), high(high) {}
  Pair(Element all) : low(all - Register{}), high(low) {}

  friend Pair operator+(Pair a, Pair b) { return {a.low + b.low, a.high + b.high}; }
  friend Pair operator-(Pair a, Pair b) { return {a.low - b.low, a.high - b.high}; }
  friend Pair operator*(Pair a, Pair b) { return {a.low * b.low, a.high * b.high}; }
  friend Pair operator&(Pair a, Pair b) { return {a.low & b.low, a.high & b.high}; }
  friend Pair operator|(Pair a, Pair b) { return {a.low | b.low, a.high | b.high}; }
  friend Pair operator^(Pair a, Pair b) { return {a.low ^ b.low, a.high ^ b.high}; }
  friend Pair operator>>(Pair a, Pair b) { return {a.low >> b.low, a.high >> b.high}; }
  friend Pair operator>>(Pair a, int bits) { return {a.low >> bits, a.high >> bits}; }
  friend Pair operator<<(Pair a, int bits) { return {a.low << bits, a.high << bits}; }
};

/// Applies a function of registers to vectors, be they one register or two.
template <class Function, class... Vectors>
auto each(Function function, Vectors... vectors) {
  if constexpr ((requires { vectors.low; } && ...)) {
    const auto low = function(vectors.low...);
    return Pair<std::remove_cvref_t<decltype(low[0])>>(low, function(vectors.high...));
  } else {
    return function(vectors...);
  }
}

template <class T>
T load_as(const void* from) {
  T value;
  std::memcpy(static_cast<void*>(&value), from, sizeof value);
  return value;
}

/// The same value in every lane.
template <class Vector, class Element>
Vector splat(Element value) {
  return value - Vector{};
}

template <class Ints>
auto to_floats(Ints ints) {
  return each([](auto v) { return __builtin_convertvector(v, Simd<float, sizeof v / 4>); }, ints);
}

/// In each 16 bytes, copies one lane to all four.
template <int Lane, class Vector>
Vector repeat_lane(Vector vector) {
  return each(
      [](auto v) {
        return [&]<int... I>(std::integer_sequence<int, I...>) {
          return __builtin_shufflevector(v, v, (I / 4 * 4 + Lane)...);
        }
        (std::make_integer_sequence<int, sizeof v / 4>());
      },
      vector);
}

/// In each 16 bytes, alternates the Elements of the low or the high eight bytes of `a` and `b`.
template <class Element, bool High, class Vector>
Vector interleave(Vector a, Vector b) {
  return each(
      []<class Register>(Register first, Register second) {
        constexpr int count = sizeof(Register) / sizeof(Element);
        constexpr int run = 16 / sizeof(Element);
        using Elements = Simd<Element, count>;
        const auto x = with_bits_of<Elements>(first);
        const auto y = with_bits_of<Elements>(second);
        return [&]<int... I>(std::integer_sequence<int, I...>) {
          return with_bits_of<Register>(__builtin_shufflevector(
              x, y, (I / run * run + (High ? run / 2 : 0) + I % run / 2 + I % 2 * count)...));
        }
        (std::make_integer_sequence<int, count>());
      },
      a, b);
}

/// Transposes the square of low halves, and that of high halves.
template <class Vector>
void transpose_halves(const Vector (&input)[4], Vector* output) {
  const Vector low_01 = interleave<std::int32_t, false>(input[0], input[1]);
  const Vector high_01 = interleave<std::int32_t, true>(input[0], input[1]);
  const Vector low_23 = interleave<std::int32_t, false>(input[2], input[3]);
  const Vector high_23 = interleave<std::int32_t, true>(input[2], input[3]);
  output[0] = interleave<std::int64_t, false>(low_01, low_23);
  output[1] = interleave<std::int64_t, true>(low_01, low_23);
  output[2] = interleave<std::int64_t, false>(high_01, high_23);
  output[3] = interleave<std::int64_t, true>(high_01, high_23);
}

/// 16 bytes from each of eight places, `stride` apart, as four vectors with a place in each lane.
template <class Eight>
void load_lanes(const void* first, std::size_t stride, typename Eight::Ints* output) {
  const auto* bytes = static_cast<const std::byte*>(first);
  typename Eight::Ints places[4];
  for (int i = 0; i < 4; ++i)
    places[i] = Eight::load_halves(bytes + i * stride, bytes + (i + 4) * stride);
  transpose_halves(places, output);
}

/// The same for eight consecutive places of 8 bytes.
template <class Eight>
void load_word_pairs(const void* first, typename Eight::Ints* output) {
  const auto* bytes = static_cast<const std::byte*>(first);
  const auto a = Eight::load_halves(bytes, bytes + 32);
  const auto b = Eight::load_halves(bytes + 16, bytes + 48);
  const auto low = interleave<std::int32_t, false>(a, b);
  const auto high = interleave<std::int32_t, true>(a, b);
  output[0] = interleave<std::int32_t, false>(low, high);
  output[1] = interleave<std::int32_t, true>(low, high);
}

/// The same for places of 32 bytes.
template <class Eight>
void load_square(const void* first, std::size_t stride, typename Eight::Ints* output) {
  load_lanes<Eight>(first, stride, output);
  load_lanes<Eight>(static_cast<const std::byte*>(first) + 16, stride, output + 4);
}

}  // namespace
}  // namespace carat::kernels::cpu
