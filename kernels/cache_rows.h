// Converts between the rows of a CacheSlice and the tiles in which a backend keeps them.
//
// On both devices, a cache's part of a page is [head][tile of 32 tokens]. A tile holds the elements
// of its keys and values and then, in Q8_0, their scales. Only the order within those differs.
#pragma once

#include <cstring>
#include <span>

#include "kernels/backend.h"

namespace carat::kernels {

/// `Order` has the static functions `element(size, is_value, token, i)` and `scale(size, is_value,
/// token, block)`, which give indices in a tile for heads of that size, and the constant `q8_bias`,
/// which is added to each Q8_0 level.
template <class Order>
class CacheTiles {
 public:
  /// `first` is the slice's first tile of head 0, and each head's lie `head_stride` bytes further.
  CacheTiles(const Cache& cache, std::byte* first, std::size_t head_stride)
      : cache_(cache), first_(first), head_stride_(head_stride) {}

  void read(std::span<std::byte> rows) const {
    for_each_number(rows, [](std::byte* row, const std::byte* tile, auto bias) {
      copy_number(row, tile, static_cast<decltype(bias)>(-bias));
    });
  }

  void write(std::span<const std::byte> rows) const {
    for_each_number(rows, [](const std::byte* row, std::byte* tile, auto bias) {
      copy_number(tile, row, bias);
    });
  }

 private:
  template <class Number>
  static void copy_number(std::byte* to, const std::byte* from, Number bias) {
    Number number;
    std::memcpy(&number, from, sizeof number);
    number += bias;
    std::memcpy(to, &number, sizeof number);
  }

  /// Calls `visit(in_row, in_tile, bias)` for each element and scale. `bias` has its type.
  template <class Byte, class Visit>
  void for_each_number(std::span<Byte> rows, const Visit& visit) const {
    const std::size_t tile_bytes = slice_alignment * cache_.token_bytes();
    Byte* row = rows.data();
    for (int token = 0; row < rows.data() + rows.size(); ++token) {
      for (int head = 0; head < cache_.heads; ++head) {
        std::byte* const tile = first_ + head * head_stride_ + token / slice_alignment * tile_bytes;
        for (const bool is_value : {false, true}) {
          visit_row(row, tile, is_value, token % slice_alignment, visit);
          row += cache_.token_bytes() / 2;
        }
      }
    }
  }

  template <class Byte, class Visit>
  void visit_row(Byte* row, std::byte* tile, bool is_value, int token, const Visit& visit) const {
    const int size = cache_.head_size;
    if (cache_.format == Format::f16) {
      for (int i = 0; i < size; ++i)
        visit(row + 2 * i, tile + 2 * Order::element(size, is_value, token, i), Half());
      return;
    }
    constexpr int block = BlockQ8_0::coding.weights;
    std::byte* const scales = tile + 2 * slice_alignment * size;
    for (int first = 0; first < size; first += block, row += sizeof(BlockQ8_0)) {
      visit(row, scales + 2 * Order::scale(size, is_value, token, first / block), Half());
      for (int i = 0; i < block; ++i) {
        visit(row + sizeof(Half) + i, tile + Order::element(size, is_value, token, first + i),
              Order::q8_bias);
      }
    }
  }

  Cache cache_;
  std::byte* first_;
  std::size_t head_stride_;
};

}  // namespace carat::kernels
