// Unpacks two tiles at once into registers of sixteen lanes, for the formats of Google's files.
// Each register has the first tile's eight blocks and then the second's, as unpack.h orders them.
// A permutation of two whole registers does the work of several of the shuffles there.
#pragma once

#include "kernels/cpu/simd/unpack.h"

namespace carat::kernels::cpu {
namespace {  // NOLINT(cert-dcl59-cpp): see eight.h

/// The vectors of an instruction set's widest registers.
template <class Isa>
struct Widest {
  using Ints = Simd<std::int32_t, lanes<Isa>>;
  using Floats = Simd<float, lanes<Isa>>;
};

template <class Isa>
class UnpackPair {
  using Ints = typename Widest<Isa>::Ints;
  using Floats = typename Widest<Isa>::Floats;
  template <class Block>
  using Tiles = WeightTile<Widest<Isa>, layout_of<Block>()>;

 public:
  static void read(const BlockQ4_0* first, const BlockQ4_0* second, Tiles<BlockQ4_0>& tiles) {
    // Four blocks take 72 bytes and a register holds 64, so the first and the last 8 bytes of each
    // block's nibbles come from separate loads.
    const auto load = [](const BlockQ4_0* blocks, int half) {
      return load_as<Ints>(reinterpret_cast<const std::byte*>(blocks) + 8 * half);
    };
    for (int half = 0; half < 2; ++half) {
      const auto two_vectors = [&](const BlockQ4_0* blocks) {
        return permute<std::int16_t>(load(blocks, half), load(blocks + 4, half), [](int i) {
          return word_of_block(i / 2 % 8) + 1 + i / 16 * 2 + i % 2;
        });
      };
      const Ints a = two_vectors(first);
      const Ints b = two_vectors(second);
      const Ints nibbles[] = {join_halves<0>(a, b), join_halves<1>(a, b)};
      for (int i = 0; i < 2; ++i) {
        tiles.values[2 * half + i] = nibbles[i] & 0x0F0F0F0F;
        tiles.values[2 * half + i + 4] = nibbles[i] >> 4 & 0x0F0F0F0F;
      }
    }
    const auto scales = [&](const BlockQ4_0* blocks) {
      return permute<std::int16_t>(load(blocks, 0), load(blocks + 4, 0),
                                   [](int i) { return word_of_block(i % 8); });
    };
    const Ints both = permute<std::int32_t>(scales(first), scales(second),
                                            [](int i) { return i / 4 == 1 ? 16 + i : i; });
    tiles.factors[0] = widen(both);
  }

  static void read(const BlockQ6_K* first, const BlockQ6_K* second, Tiles<BlockQ6_K>& tiles) {
    read_half<0>(first, second, tiles);
    read_half<1>(first, second, tiles);
    const Floats scale = Isa::join(Isa::Eight::template gather_f16<0>(&first->scale),
                                   Isa::Eight::template gather_f16<0>(&second->scale));
    const Ints scales = Isa::join(Isa::Eight::widen_pairs(first->group_scales),
                                  Isa::Eight::widen_pairs(second->group_scales));
    for (int g = 0; g < 2; ++g) tiles.factors[g] = scale * to_floats(scales << (24 - 8 * g) >> 24);
  }

 private:
  /// The 16-bit word at which a Q4_0 block begins, in two registers that hold four blocks each.
  static constexpr int word_of_block(int block) { return block / 4 * 32 + block % 4 * 9; }

  /// Element i of the result is element `source(i)` of `a` followed by `b`.
  template <class Element, class Source>
  static Ints permute(Ints a, Ints b, Source /*source*/) {
    constexpr int count = sizeof(Ints) / sizeof(Element);
    using Elements = Simd<Element, count>;
    return [&]<int... I>(std::integer_sequence<int, I...>) {
      return with_bits_of<Ints>(__builtin_shufflevector(with_bits_of<Elements>(a),
                                                        with_bits_of<Elements>(b), Source{}(I)...));
    }
    (std::make_integer_sequence<int, count>());
  }

  template <int Part>
  static Ints join_halves(Ints a, Ints b) {
    return permute<std::int32_t>(a, b, [](int i) { return i / 8 * 16 + Part * 8 + i % 8; });
  }

  /// Takes every other run of 16 bytes, from run `First` on.
  template <int First>
  static Ints alternate_runs(Ints a, Ints b) {
    return permute<std::int32_t>(a, b, [](int i) { return i / 4 * 8 + First * 4 + i % 4; });
  }

  /// Widens the first sixteen f16 values.
  static Floats widen(const Ints& bits) {
    return Isa::load_f16(reinterpret_cast<const Half*>(&bits));
  }

  /// Reads the first or the last 16 columns of every block of 32.
  template <int Part>
  static void read_half(const BlockQ6_K* first, const BlockQ6_K* second, Tiles<BlockQ6_K>& tiles) {
    // Each 16 bytes of these registers belong to four blocks. Those share one run of high bits, and
    // two runs of nibbles.
    const auto load_runs = [](const BlockQ6_K* block) {
      return alternate_runs<Part>(load_as<Ints>(block->nibbles),
                                  load_as<Ints>(block->nibbles + 64));
    };
    const Ints runs[] = {load_runs(first), load_runs(second)};
    const Ints nibbles[] = {alternate_runs<0>(runs[0], runs[1]),
                            alternate_runs<1>(runs[0], runs[1])};
    const Ints high = alternate_runs<Part>(load_as<Ints>(first->high), load_as<Ints>(second->high));
    const auto codes = [](Ints low, Ints top) { return (low & 0x0F0F0F0F) | (top & 0x30303030); };
    transpose_halves<Ints>({codes(nibbles[0], high << 4), codes(nibbles[1], high << 2),
                            codes(nibbles[0] >> 4, high), codes(nibbles[1] >> 4, high >> 2)},
                           tiles.values + 4 * Part);
  }
};

}  // namespace
}  // namespace carat::kernels::cpu
