// How keys and values lie in a page, and how they get there.
//
//   a cache's part of a page:   [head][run of 32 tokens] { keys   [32 tokens][head_size]
//                                                          values [head_size][32 tokens] }
//
// Either matrix is contiguous along the dimension that attention sums over, so a lane loads its
// part of a fragment at once. In Q8_0 the elements are bytes, stored plus 128, and each run ends
// with an f16 scale for every 32 elements of a key or a value:
//
//   key scales [32 tokens][head_size / 32]      value scales [head_size / 32][32 tokens]
#pragma once

#include "cuda/kernels/epilogue.cuh"
#include "cuda/kernels/half_sums.cuh"

namespace carat::cuda {

/// The run that holds `position`, found through a row's page table.
__device__ inline std::byte* find_run(const CacheView& cache, int table, int head, int position) {
  std::byte* page = cache.pages[table + (position >> cache.page_shift)];
  const std::size_t token =
      (head << cache.page_shift) + (position & ((1 << cache.page_shift) - key_run));
  return page + cache.page_offset + token * cache.token_bytes;
}

/// Returns how many rows from `row` on, and before `end`, are consecutive positions of one
/// sequence. A whole warp calls it.
__device__ inline int run_length(const CacheView& cache, int row, int end) {
  const DeviceRow* batch = cache.batch;
  const auto continues = [&](int i) {
    return i < end && batch[i].sequence == batch[i - 1].sequence &&
           batch[i].position == batch[i - 1].position + 1 &&
           batch[i].last_visible[cache.pool] >= batch[i - 1].last_visible[cache.pool];
  };
  for (int length = 0;; length += 32) {
    const unsigned breaks = __ballot_sync(all_lanes, !continues(row + length + 1 + lane()));
    if (breaks != 0) return length + __ffs(breaks);
  }
}

/// Returns eight copies of a half.
__device__ inline uint4 eight_of(std::uint16_t half) {
  const std::uint32_t pair = half * 0x10001U;
  return {pair, pair, pair, pair};
}

/// Returns eight bytes of a Q8_0 cache as halves, each times its scale.
__device__ inline uint4 widen_q8(uint2 bytes, uint4 scales) {
  const auto pair = [](std::uint32_t four, unsigned selector, std::uint32_t factors) {
    // Under the exponent of 1024, a byte reads as that half plus itself.
    const std::uint32_t biased = __byte_perm(four, 0x64646464, selector);
    const __half2 levels =
        __hsub2(reinterpret_cast<const __half2&>(biased), __float2half2_rn(1024 + 128));
    const __half2 product = __hmul2(levels, reinterpret_cast<const __half2&>(factors));
    return reinterpret_cast<const std::uint32_t&>(product);
  };
  return {pair(bytes.x, 0x4140, scales.x), pair(bytes.x, 0x4342, scales.y),
          pair(bytes.y, 0x4140, scales.z), pair(bytes.y, 0x4342, scales.w)};
}

/// Where a token's element, and its scale, lie in a run. They are offsets in bytes.
template <Format format, int head_size>
struct KvRun {
  static constexpr bool quantised = format == Format::q8_0;
  static constexpr int element_bytes = quantised ? 1 : 2;
  static constexpr int matrix_bytes = key_run * head_size * element_bytes;

  __device__ static unsigned key(unsigned token, unsigned element) {
    return (token * head_size + element) * element_bytes;
  }
  __device__ static unsigned value(unsigned token, unsigned element) {
    return matrix_bytes + (element * key_run + token) * element_bytes;
  }
  __device__ static unsigned key_scale(unsigned token, unsigned element) {
    return 2 * matrix_bytes + 2 * (token * head_size / 32 + element / 32);
  }
  __device__ static unsigned value_scale(unsigned token, unsigned element) {
    return key_scale(key_run, 0) + 2 * (element / 32 * key_run + token);
  }

  /// A lane's part of 16 rows by 32 columns as it was loaded. It is widened only when it is used,
  /// so that several loads can be in flight.
  struct Loaded {
    using Eight = std::conditional_t<quantised, uint2, uint4>;
    Eight top;
    Eight bottom;
    uint4 scales;  ///< those of the eight columns, or for keys those of the two rows

    template <bool are_keys>
    __device__ HalfShare halves() const {
      if constexpr (!quantised) {
        return {top, bottom};
      } else if constexpr (are_keys) {
        return {widen_q8(top, eight_of(scales.x)), widen_q8(bottom, eight_of(scales.y))};
      } else {
        return {widen_q8(top, scales), widen_q8(bottom, scales)};
      }
    }
  };

  /// Loads the elements from `first` + 8 * `quad` on of the keys `token` and `token` + 8.
  __device__ static Loaded load_keys(const std::byte* run, unsigned token, unsigned first,
                                     unsigned quad) {
    const std::byte* own = run + key(token, 8 * quad) + key(0, first);
    Loaded loaded = {
        load<typename Loaded::Eight>(own), load<typename Loaded::Eight>(own + key(8, 0)), {}};
    if constexpr (quantised) {
      loaded.scales.x = load<std::uint16_t>(run + key_scale(token, first));
      loaded.scales.y = load<std::uint16_t>(run + key_scale(token + 8, first));
    }
    return loaded;
  }

  /// Loads the elements `element` and `element` + 8 of the values from `token` on.
  __device__ static Loaded load_values(const std::byte* run, unsigned token, unsigned element) {
    const std::byte* own = run + value(token, element);
    Loaded loaded = {load<typename Loaded::Eight>(own),
                     load<typename Loaded::Eight>(own + 8 * key_run * element_bytes),
                     {}};
    if constexpr (quantised) loaded.scales = load<uint4>(run + value_scale(token, element));
    return loaded;
  }

 private:
  template <class Type>
  __device__ static Type load(const std::byte* from) {
    return __ldcg(reinterpret_cast<const Type*>(from));
  }
};

/// RoPE for four pairs. `a` and `b` hold their cosines and sines, in turn.
__device__ inline void rotate(float4& first, float4& second, float4 a, float4 b) {
  const float4 cosine{a.x, a.z, b.x, b.z};
  const float4 sine{a.y, a.w, b.y, b.w};
  const float4 rotated = first * cosine - second * sine;
  second = second * cosine + first * sine;
  first = rotated;
}

/// One head, spread over a warp so that a lane holds both elements of each RoPE pair.
template <int head_size>
class WarpHead {
 public:
  __device__ explicit WarpHead(const float* from) {
#pragma unroll
    for (int i = 0; i < count; ++i) parts_[i] = load4(from + column(i));
  }

  __device__ void normalise(float epsilon) {
    float squares = 0;
#pragma unroll
    for (const float4& part : parts_) squares = dot(part, part, squares);
    const float inverse = inverse_rms(lane_sum(squares), head_size, epsilon);
#pragma unroll
    for (float4& part : parts_) part = part * inverse;
  }

  /// Applies RMSNorm and then RoPE. `cos_sin` is a row of cosine and sine pairs.
  __device__ void norm_and_rope(const float* weights, const float* cos_sin, float epsilon) {
    const WarpHead norm(weights);
    float4 angles[count];
#pragma unroll
    for (int i = 0; i < count; ++i) angles[i] = load4(cos_sin + 2 * column(i / 2) + i % 2 * 4);
    normalise(epsilon);
#pragma unroll
    for (int i = 0; i < count / 2; ++i) {
      parts_[i] = parts_[i] * norm.parts_[i];
      parts_[i + count / 2] = parts_[i + count / 2] * norm.parts_[i + count / 2];
      rotate(parts_[i], parts_[i + count / 2], angles[2 * i], angles[2 * i + 1]);
    }
  }

  template <class Element>
  __device__ void store(Element* to) const {
#pragma unroll
    for (int i = 0; i < count; ++i) store4(to + column(i), parts_[i]);
  }

  __device__ void store_strided(__half* to, int stride) const {
#pragma unroll
    for (int i = 0; i < 4 * count; ++i) {
      to[(column(i / 4) + i % 4) * stride] = __float2half(component(parts_[i / 4], i % 4));
    }
  }

  /// Calls `store(column, bytes, scale)` with each four elements in Q8_0.
  template <class Store>
  __device__ void store_q8(const Store& store) const {
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const RoundedWord rounded = quantise(parts_[i]);
      store(column(i), rounded.word ^ 0x80808080, __float2half(rounded.scale));
    }
  }

 private:
  static constexpr int count = head_size / 128;
  __device__ static int column(int part) { return 128 * part + 4 * lane(); }

  float4 parts_[count];
};

/// A warp stores one head of one row in the run that holds its position.
template <Format format, int head_size>
__device__ void store_head(const CacheView& cache, const FreshKeys& fresh, int row, int head,
                           int position, std::byte* run) {
  WarpHead<head_size> key(at(fresh.keys, row, head * head_size));
  WarpHead<head_size> value(at(fresh.values, row, head * head_size));
  key.norm_and_rope(fresh.norm, at(cache.cos_sin, row, 0), cache.epsilon);
  value.normalise(cache.epsilon);
  const int token = position % key_run;
  const auto halves = [&](unsigned offset) { return reinterpret_cast<__half*>(run + offset); };
  using Run = KvRun<format, head_size>;
  if (format == Format::f16) {
    key.store(halves(Run::key(token, 0)));
    return value.store_strided(halves(Run::value(token, 0)), key_run);
  }
  key.store_q8([&](int column, std::uint32_t bytes, __half scale) {
    *reinterpret_cast<std::uint32_t*>(run + Run::key(token, column)) = bytes;
    if (column % 32 == 0) *halves(Run::key_scale(token, column)) = scale;
  });
  value.store_q8([&](int column, std::uint32_t bytes, __half scale) {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      run[Run::value(token, column + i)] = static_cast<std::byte>(bytes >> 8 * i);
    if (column % 32 == 0) *halves(Run::value_scale(token, column)) = scale;
  });
}

/// A warp for each row and head.
template <class Block>
__device__ void run(const StoreTask& task, Block& block) {
  const CacheView& cache = task.cache;
  const int item = block.index * task.block_heads + warp();
  const int row = min(item / cache.heads, task.rows - 1);
  const int head = item % cache.heads;
  const int position = cache.batch[row].position;
  std::byte* const run = find_run(cache, cache.batch[row].table[cache.pool], head, position);
  block.wait();
  if (warp() >= task.block_heads || item >= task.rows * cache.heads) return;
  const auto store = [&]<Format format>() {
    if (cache.head_size == 256)
      return store_head<format, 256>(cache, task.fresh, row, head, position, run);
    store_head<format, 512>(cache, task.fresh, row, head, position, run);
  };
  if (cache.format == Format::f16) return store.template operator()<Format::f16>();
  store.template operator()<Format::q8_0>();
}

}  // namespace carat::cuda
