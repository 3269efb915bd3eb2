// Vectors of eight 32-bit lanes, in which every instruction set unpacks weights. Where registers
// are narrower, such a vector is a Pair of them. An Isa's `Eight` has the types Ints and Floats,
// with the usual operators, and what those cannot say:
//
//   load_halves(low, high)       16 bytes from each place
//   widen_bytes, widen_pairs     eight unsigned bytes, or eight 16-bit words, one to a lane
//   gather_f16<stride>(first)    eight halves, `stride` bytes apart, as floats
//   look_up(codes)               each byte's level in the codebook
//   round(floats, factor)        32 floats times a factor, as the nearest signed bytes
#pragma once

#include <cstdint>
#include <cstring>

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

/// Picks lanes A to D from the four of `a` and then the four of `b`, in each half of the vectors.
template <int A, int B, int C, int D, class Vector>
Vector pick(Vector a, Vector b) {
  return each(
      [](auto x, auto y) {
        if constexpr (sizeof x == 16) {
          return __builtin_shufflevector(x, y, A, B, C, D);
        } else {
          constexpr int lane[] = {A + (A & 4), B + (B & 4), C + (C & 4), D + (D & 4)};
          return __builtin_shufflevector(x, y, lane[0], lane[1], lane[2], lane[3], lane[0] + 4,
                                         lane[1] + 4, lane[2] + 4, lane[3] + 4);
        }
      },
      a, b);
}

/// Transposes the square of low halves, and that of high halves.
template <class Vector>
void transpose_halves(const Vector (&input)[4], Vector* output) {
  const Vector low_01 = pick<0, 4, 1, 5>(input[0], input[1]);
  const Vector high_01 = pick<2, 6, 3, 7>(input[0], input[1]);
  const Vector low_23 = pick<0, 4, 1, 5>(input[2], input[3]);
  const Vector high_23 = pick<2, 6, 3, 7>(input[2], input[3]);
  output[0] = pick<0, 1, 4, 5>(low_01, low_23);
  output[1] = pick<2, 3, 6, 7>(low_01, low_23);
  output[2] = pick<0, 1, 4, 5>(high_01, high_23);
  output[3] = pick<2, 3, 6, 7>(high_01, high_23);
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

/// The same for 32 bytes.
template <class Eight>
void load_square(const void* first, std::size_t stride, typename Eight::Ints* output) {
  load_lanes<Eight>(first, stride, output);
  load_lanes<Eight>(static_cast<const std::byte*>(first) + 16, stride, output + 4);
}

}  // namespace
}  // namespace carat::kernels::cpu
