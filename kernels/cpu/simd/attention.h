// Attention over one tile of the KV cache, with an online softmax. kernels.h describes the layout.
//
// A query's result does not depend on the queries beside it: each sum has its own lane, and keys
// that only the others see add an exact zero.
#pragma once

#include <limits>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/vector.h"

namespace carat::kernels::cpu {

template <class Isa>
class Attention {
 public:
  static void store(const float* key, const float* value, int size, int index, Half* tile) {
    Half* keys = tile + index / strip_width * strip_width * size + index % strip_width;
    Half* values = tile + tile_keys * size + index * strip_width;
    for (int i = 0; i < size; i += step) {
      Half rounded[step];
      Isa::store_f16(Floats::load_unaligned(key + i), rounded);
      for (int lane = 0; lane < step; ++lane) keys[(i + lane) * strip_width] = rounded[lane];
      Isa::store_f16(Floats::load_unaligned(value + i),
                     values + i / strip_width * strip_width * tile_keys + i % strip_width);
    }
  }

  static void store_q8(const float* key, const float* value, int size, int index, std::byte* tile) {
    auto* const keys = reinterpret_cast<std::int8_t*>(tile) +
                       index / strip_width * strip_width * size + index % strip_width;
    auto* const values =
        reinterpret_cast<std::int8_t*>(tile) + tile_keys * size + index * strip_width;
    Half* const scales = reinterpret_cast<Half*>(tile + 2 * tile_keys * size) + index;
    for (int first = 0; first < size; first += q8_block) {
      const int block = first / q8_block * tile_keys;
      scales[block] = quantise(
          key + first, [&](int i, std::int8_t level) { keys[(first + i) * strip_width] = level; });
      scales[size + block] = quantise(value + first, [&](int i, std::int8_t level) {
        values[(first + i / strip_width * strip_width) * tile_keys + i % strip_width] = level;
      });
    }
  }

  static void widen_q8(const std::byte* tile, int size, Half* wide) {
    const auto* const levels = reinterpret_cast<const std::int8_t*>(tile);
    const auto* const scales = reinterpret_cast<const Half*>(tile + 2 * tile_keys * size);
    const auto widen = [&](int at, Floats scale) {
      float floats[step];
      for (int lane = 0; lane < step; ++lane) floats[lane] = levels[at + lane];
      Isa::store_f16(Floats::load_unaligned(floats) * scale, wide + at);
    };
    for (int first = 0; first < size; first += q8_block) {
      const Half* const own = scales + first / q8_block * tile_keys;
      float value_scales[tile_keys];
      for (int key = 0; key < tile_keys; key += step) {
        Isa::load_f16(own + size + key).store_unaligned(value_scales + key);
        const Floats scale = Isa::load_f16(own + key);
        const int start = key / strip_width * strip_width * size + key % strip_width;
        for (int i = first; i < first + q8_block; ++i) widen(start + i * strip_width, scale);
      }
      for (int i = 0; i < q8_block * tile_keys; i += step)
        widen((size + first) * tile_keys + i, Floats(value_scales[i / strip_width % tile_keys]));
    }
  }

  static void attend(const AttentionTask& task) {
    // With a constant size, one register addresses all the queries of a run.
    if (task.head_size == 256) return attend<256>(task);
    attend<512>(task);
  }

 private:
  using Floats = typename Isa::Floats;
  static constexpr int step = lanes<Isa>;
  /// A line is what one broadcast multiplies: two vectors at least, so AVX-512 spans two strips.
  static constexpr int line_width = step == strip_width ? 2 * strip_width : strip_width;
  static constexpr int line_vectors = line_width / step;
  /// The sums, a line and a broadcast fill the registers.
  static constexpr int run_queries = (step == 16 ? 24 : 12) / line_vectors;

  static constexpr int q8_block = 32;
  static_assert(q8_block == tile_keys, "so the keys of a tile have head_size scales");

  /// Calls `store(i, level)` for each of a block's elements, and returns their scale.
  static Half quantise(const float* block, const auto& store) {
    float largest = 0;
    float poison = 0;  // a NaN or an infinity must reach the scale
    for (int i = 0; i < q8_block; ++i) {
      largest = __builtin_fabsf(block[i]) > largest ? __builtin_fabsf(block[i]) : largest;
      poison += block[i] * 0;
    }
    const float inverse = largest > 1e-30F ? 127 / largest : 0;
    // Adding 1.5 * 2^23 leaves the rounded integer in the low byte.
    for (int i = 0; i < q8_block; ++i)
      store(i,
            static_cast<std::int8_t>(with_bits_of<std::int32_t>(block[i] * inverse + 0x1.8p23F)));
    Half scale[step];
    Isa::store_f16(Floats(largest / 127 + poison), scale);
    return scale[0];
  }

  template <int Size>
  [[gnu::flatten, gnu::noinline]] static void attend(const AttentionTask& task) {
    alignas(cache_line) float weights[max_tile_queries][tile_keys];
    float decays[max_tile_queries];
    Lookahead ahead(task);
    for (int key = 0; key < tile_keys; key += line_width) {
      for_each_run<run_queries>(task.count, [&]<int Count>(int first) {
        score<Size, Count>(task, first, key, &weights[first], ahead);
      });
    }
    for (int query = 0; query < task.count; ++query)
      decays[query] = weigh(weights[query], task.visible[query], task.softmax[query]);
    for_each_run<run_queries>(task.count, [&]<int Count>(int first) {
      for (int element = 0; element < Size; element += line_width) {
        ahead.advance();
        mix<Size, Count>(task, first, element, &weights[first], &decays[first]);
      }
    });
  }

  /// Fetches the next tile at an even pace while this one is used: a share for every 32 lines that
  /// a run of queries reads.
  class Lookahead {
   public:
    explicit Lookahead(const AttentionTask& task)
        : next_(task.next_tile),
          stream_bytes_(task.next_tile_bytes / memory_streams),
          share_(stream_bytes_ * line_width / (2 * task.head_size) /
                 ((task.count + run_queries - 1) / run_queries)) {}

    void advance() {
      for (due_ += share_; fetched_ < due_; fetched_ += cache_line) {
        for (int stream = 0; stream < memory_streams; ++stream)
          __builtin_prefetch(next_ + stream * stream_bytes_ + fetched_, 0, 2);
      }
    }

   private:
    const std::byte* next_;
    std::size_t stream_bytes_;
    std::size_t share_;
    std::size_t due_ = 0;
    std::size_t fetched_ = 0;
  };

  /// sums[q] += factors[q][i] * line i, for i in [first, end). Strips are StripLines long.
  template <int Stride, int StripLines, int Count>
  static void accumulate(const float* factors, const Half* strip, int first, int end,
                         Floats (&sums)[Count][line_vectors]) {
#pragma GCC unroll 2
    for (std::ptrdiff_t i = first; i < end; ++i) {
      Floats line[line_vectors];
      for (int v = 0; v < line_vectors; ++v) {
        line[v] = Isa::load_f16(strip + (v * step / strip_width * StripLines + i) * strip_width +
                                v * step % strip_width);
      }
      for (int q = 0; q < Count; ++q) {
        const Floats factor(factors[q * Stride + i]);
        for (int v = 0; v < line_vectors; ++v) sums[q][v] = fused<Isa>(factor, line[v], sums[q][v]);
      }
    }
  }

  template <int Size, int Count>
  static void score(const AttentionTask& task, int first, int key, float (*scores)[tile_keys],
                    Lookahead& ahead) {
    Floats sums[Count][line_vectors];
    for (int q = 0; q < Count; ++q) {
      for (int v = 0; v < line_vectors; ++v) sums[q][v] = Floats(0.0F);
    }
    if (key < task.stored.end && key + line_width > task.stored.first) {
#pragma GCC unroll 1
      for (int element = 0; element < Size; element += tile_keys) {
        ahead.advance();
        accumulate<Size, Size>(task.queries + first * Size, task.tile + key * Size, element,
                               element + tile_keys, sums);
      }
    }
    for (int q = 0; q < Count; ++q) {
      for (int v = 0; v < line_vectors; ++v) sums[q][v].store_aligned(&scores[q][key + v * step]);
    }
  }

  /// The online softmax: turns scores into weights, and returns the factor by which earlier weights
  /// shrink.
  static float weigh(float* scores, KeyRange visible, Softmax& softmax) {
    constexpr float hidden = -std::numeric_limits<float>::infinity();
    for (int key = 0; key < visible.first; ++key) scores[key] = hidden;
    for (int key = visible.end; key < tile_keys; ++key) scores[key] = hidden;

    Floats peaks(softmax.peak);
    for (int key = 0; key < tile_keys; key += step)
      peaks = xsimd::max(peaks, Floats::load_aligned(scores + key));
    const float peak = max_lane<Isa>(peaks);

    Floats total(0.0F);
    for (int key = 0; key < tile_keys; key += step) {
      const Floats weights = weight(Floats::load_aligned(scores + key) - peak);
      weights.store_aligned(scores + key);
      total += weights;
    }
    const float decay = peak == softmax.peak ? 1 : weight(Floats(softmax.peak - peak)).get(0);
    softmax = {peak, softmax.total * decay + sum_lanes<Isa>(total)};
    return decay;
  }

  /// Weights under e^-50 cannot change a float sum, and their subnormal products would be slow.
  static Floats weight(Floats exponent) {
    return xsimd::select(exponent < Floats(-50.0F), Floats(0.0F),
                         power_of_two<Isa>(exponent * log2_e));
  }

  template <int Size, int Count>
  static void mix(const AttentionTask& task, int first, int element,
                  const float (*weights)[tile_keys], const float* decays) {
    float* output = task.sums + first * Size + element;
    Floats sums[Count][line_vectors];
    for (int q = 0; q < Count; ++q) {
      for (int v = 0; v < line_vectors; ++v)
        sums[q][v] = Floats::load_unaligned(output + q * Size + v * step) * decays[q];
    }
    accumulate<tile_keys, tile_keys>(weights[0], task.tile + tile_keys * (Size + element),
                                     task.stored.first, task.stored.end, sums);
    for (int q = 0; q < Count; ++q) {
      for (int v = 0; v < line_vectors; ++v)
        sums[q][v].store_unaligned(output + q * Size + v * step);
    }
  }
};

}  // namespace carat::kernels::cpu
