// Quantises activations to int8 and multiplies them by tiles of weights. An Isa's `Dot<ByteRange>`
// has:
//
//   add(sum, weights, inputs)   adds four byte products to each lane, in a form of its own choice
//   widen(sum)                  that form as 32-bit integers
//   bias                        what it wants added to signed weights, if it takes only unsigned
#pragma once

#include "kernels/cpu/simd/unpack.h"
#include "kernels/cpu/simd/unpack_pairs.h"

namespace carat::kernels::cpu {
namespace {  // NOLINT(cert-dcl59-cpp): see eight.h

/// Each block of this many activations is quantised to multiples of max|x| / 127, ties to even.
inline constexpr int activation_block = 32;

template <class Isa, TileLayout layout>
class TileArithmetic {
  using Eight = typename Isa::Eight;
  using Dot = typename Isa::template Dot<layout.range>;
  static constexpr int groups = layout.groups;
  static constexpr int group_vectors = 8 / groups;
  static constexpr int zero = layout.zero + Dot::bias;

 public:
  using Weights = WeightTile<Eight, layout>;

  /// A block of quantised activations in each lane.
  template <class Ints, class Floats>
  struct Activations {
    Ints values[8];
    /// Minus the dot product with the weights' zero point. A sum that starts from here needs no
    /// correction.
    Ints starts[groups];
    /// The scale, and then each group's sum, which the weights' offsets multiply.
    Floats factors[layout.offsets ? 1 + groups : 1];
  };
  /// Eight consecutive blocks of one row.
  using RowOperand = Activations<typename Eight::Ints, typename Eight::Floats>;
  /// One block of as many rows as a register has lanes.
  using BlockOperand = Activations<Simd<std::int32_t, lanes<Isa>>, Simd<float, lanes<Isa>>>;

  template <class Block>
  static Weights unpack(const std::byte* bytes) {
    Weights tile;
    Unpack<Eight>::read(reinterpret_cast<const Block*>(bytes), tile);
    if constexpr (Dot::bias != 0) {
      for (auto& values : tile.values) values = values ^ in_each_byte(Dot::bias);
    }
    return tile;
  }

  static RowOperand quantise(const float* input) {
    using Ints = typename Eight::Ints;
    Ints blocks[tile_blocks];
    float scales[tile_blocks];
    for (int block = 0; block < tile_blocks; ++block, input += activation_block) {
      constexpr float smallest_invertible = 1e-35F;
      const float largest = largest_magnitude(input);
      blocks[block] = Eight::quantise(input, largest > smallest_invertible ? 127 / largest : 0);
      scales[block] = largest / 127;
    }
    RowOperand operand;
    load_square<Eight>(blocks, sizeof(Ints), operand.values);
    operand.factors[0] = load_as<typename Eight::Floats>(scales);
    for (int group = 0; group < groups; ++group) {
      Ints start{};
      Ints sum{};
      for (int v = group * group_vectors; v < (group + 1) * group_vectors; ++v) {
        start = dot(start, splat<Ints>(in_each_byte(zero)), negate_bytes(operand.values[v]));
        sum = dot(sum, splat<Ints>(in_each_byte(1)), operand.values[v]);
      }
      operand.starts[group] = start;
      if constexpr (layout.offsets) operand.factors[1 + group] = total(sum) * operand.factors[0];
    }
    return operand;
  }

  /// Multiplies lane by lane.
  static void add(const Weights& weights, const RowOperand& operand, typename Eight::Floats& sum) {
    accumulate<1, 1>(
        &weights, [](const auto& vector) { return vector; }, &operand, &sum);
  }

  /// Two tiles side by side, where registers have sixteen lanes.
  using TwoTiles = WeightTile<Widest<Isa>, layout>;

  template <class Block>
  static constexpr bool unpacks_pairs = lanes<Isa> == 16 && (std::is_same_v<Block, BlockQ4_0> ||
                                                             std::is_same_v<Block, BlockQ6_K>);

  template <class Block>
  static TwoTiles unpack(const std::byte* first, const std::byte* second) {
    TwoTiles tiles;
    if constexpr (unpacks_pairs<Block>) {
      static_assert(Dot::bias == 0, "UnpackPair does not add the dot product's bias");
      UnpackPair<Isa>::read(reinterpret_cast<const Block*>(first),
                            reinterpret_cast<const Block*>(second), tiles);
    } else {
      const Weights low = unpack<Block>(first);
      const Weights high = unpack<Block>(second);
      const auto join_all = []<int Count>(const auto& low, const auto& high, auto(&both)[Count]) {
        for (int i = 0; i < Count; ++i) both[i] = Isa::join(low[i], high[i]);
      };
      join_all(low.values, high.values, tiles.values);
      join_all(low.factors, high.factors, tiles.factors);
    }
    return tiles;
  }

  /// Four tiles share each load of the operand, and get the bits that each would get alone.
  static void add(const TwoTiles (&weights)[2], const RowOperand& operand,
                  typename Widest<Isa>::Floats (&sums)[2]) {
    BlockOperand doubled;
    const auto double_all = []<int Count>(const auto& once, auto(&twice)[Count]) {
      for (int i = 0; i < Count; ++i) twice[i] = Isa::twice(once[i]);
    };
    double_all(operand.values, doubled.values);
    double_all(operand.starts, doubled.starts);
    double_all(operand.factors, doubled.factors);
    accumulate<2, 1>(
        weights, [](const auto& vector) { return vector; }, &doubled, sums);
  }

  /// Multiplies one lane of each of some tiles by every lane of some operands.
  template <int Rows, int Count>
  static void add_lane(const Weights* weights, int lane, const BlockOperand* operands,
                       Simd<float, lanes<Isa>>* sums) {
    const auto broadcast = [lane]<class Vector>(const Vector& vector) {
      using Element =
          std::conditional_t<std::is_same_v<Vector, typename Eight::Ints>, std::int32_t, float>;
      return splat<Simd<Element, lanes<Isa>>>(
          load_as<Element>(reinterpret_cast<const Element*>(&vector) + lane));
    };
    accumulate<Rows, Count>(weights, broadcast, operands, sums);
  }

 private:
  static constexpr std::int32_t in_each_byte(unsigned byte) { return 0x01010101 * byte; }

  /// A NaN or an infinity counts as the largest, so that it reaches the output through the scale.
  static float largest_magnitude(const float* block) {
    // Magnitudes order as their bits do, and a NaN's bits come last.
    std::int32_t largest = 0;
    for (int i = 0; i < activation_block; ++i) {
      const std::int32_t bits = load_as<std::int32_t>(block + i) & INT32_MAX;
      largest = bits > largest ? bits : largest;
    }
    return with_bits_of<float>(largest);
  }

  static auto negate_bytes(auto ints) {
    return each(
        []<class Ints>(Ints v) {
          return with_bits_of<Ints>(-with_bits_of<Simd<std::uint8_t, sizeof v>>(v));
        },
        ints);
  }
  static auto dot(auto sum, auto weights, auto inputs) {
    return each([](auto... v) { return Dot::add(v...); }, sum, weights, inputs);
  }
  static auto total(auto sum) {
    return to_floats(each([](auto v) { return Dot::widen(v); }, sum));
  }
  static auto fma(auto a, auto b, auto c) {
    return each([](auto... v) { return Isa::fma(v...); }, a, b, c);
  }

  /// `read` takes a vector of the weights from memory. The sums are [Rows][Count].
  template <int Rows, int Count, class Tile, class Read, class Ints, class Floats>
  static void accumulate(const Tile* weights, Read read, const Activations<Ints, Floats>* operands,
                         Floats* sums) {
#pragma GCC unroll 2
    for (int group = 0; group < groups; ++group) {
      Ints dots[Rows * Count];
#pragma GCC unroll 12
      for (int i = 0; i < Rows * Count; ++i)
        dots[i] = zero == 0 ? Ints{} : operands[i % Count].starts[group];
#pragma GCC unroll 8
      for (int v = group * group_vectors; v < (group + 1) * group_vectors; ++v) {
#pragma GCC unroll 12
        for (int i = 0; i < Rows * Count; ++i)
          dots[i] = dot(dots[i], read(weights[i / Count].values[v]), operands[i % Count].values[v]);
      }
#pragma GCC unroll 12
      for (int i = 0; i < Rows * Count; ++i) {
        const auto& factors = weights[i / Count].factors;
        const Floats* inputs = operands[i % Count].factors;
        sums[i] = fma(total(dots[i]), read(factors[group]) * inputs[0], sums[i]);
        if constexpr (layout.offsets)
          sums[i] = fma(read(factors[groups + group]), inputs[1 + group], sums[i]);
      }
    }
  }
};

}  // namespace
}  // namespace carat::kernels::cpu
