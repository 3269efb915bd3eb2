// The int8 matmul for many rows, on tensor cores or with dp4a. A block computes 128 outputs of 64
// tokens. The tokens pass through shared memory a chunk of 128 columns at a time, and each warp
// keeps two strips of weights in registers. So a weight is unpacked once for 64 tokens, and every
// read of a token serves two strips.
#pragma once

#include "cuda/kernels/epilogue.cuh"
#include "cuda/kernels/tile_sums.cuh"

namespace carat::cuda {

inline constexpr int warp_strips = 2;
inline constexpr int token_fragments = tiled_tokens / 8;

/// A warp's sums as tensor-core fragments, whichever way they are computed: lane 4g + t has the
/// outputs g and g + 8 of a strip for the tokens 2t and 2t + 1 of each eight.
using StripSums = float4[token_fragments];
using TiledSums = StripSums[warp_strips];

/// A lane's share of a tile with the weights as bytes, and the factors of `groups` groups.
template <class Share, int groups>
struct Unpacked {
  std::uint32_t words[2][8];
  float scales[2][groups];
  float offsets[2][groups];

  __device__ static Unpacked of(const Share& share, bool for_dp4a, int first_group) {
    Unpacked unpacked;
#pragma unroll
    for (int side = 0; side < 2; ++side) {
#pragma unroll
      for (int i = 0; i < 8; ++i) unpacked.words[side][i] = share.word(side, i, for_dp4a);
#pragma unroll
      for (int g = 0; g < groups; ++g) {
        unpacked.scales[side][g] = share.scale(side, first_group + g);
        unpacked.offsets[side][g] = 0;
        if constexpr (Share::has_offsets)
          unpacked.offsets[side][g] = share.offset(side, first_group + g);
      }
    }
    return unpacked;
  }

  /// Returns the share of lane `owner` of this lane's quad.
  __device__ Unpacked from_quad(int owner) const {
    const auto take = [&](auto own) { return __shfl_sync(all_lanes, own, owner, 4); };
    Unpacked other;
#pragma unroll
    for (int side = 0; side < 2; ++side) {
#pragma unroll
      for (int i = 0; i < 8; ++i) other.words[side][i] = take(words[side][i]);
#pragma unroll
      for (int g = 0; g < groups; ++g) {
        other.scales[side][g] = take(scales[side][g]);
        other.offsets[side][g] = Share::has_offsets ? take(offsets[side][g]) : 0;
      }
    }
    return other;
  }

  __device__ std::uint32_t word(int side, int i) const { return words[side][i]; }
  __device__ float scale(int side, int g) const { return scales[side][g]; }
  __device__ float offset(int side, int g) const { return offsets[side][g]; }
};

template <Format format>
struct MmaStrips {
  using Share = typename Tile<format>::Share;
  using Weights = Unpacked<Share, tile_columns / Share::group>;
  static constexpr bool has_many_factors = Share::group == 16 || Share::has_offsets;
#if __CUDA_ARCH__ >= 1000
  static constexpr bool is_light = false;  // the same code takes more registers on Blackwell
#else
  static constexpr bool is_light = sizeof(Share) <= 48 && !OnGrid<BlockOf<format>>;
#endif
  /// Absent tokens are skipped this many fragments at a time. Fewer branches let more loads run
  /// ahead, which gains up to 14%, but only the lighter formats have the registers for that.
  static constexpr int step = has_many_factors ? 1 : is_light ? 4 : 2;
  /// A branch before the first fragment is never taken, and costs 10%. It stays where the compiler
  /// would spill without it.
  static constexpr bool branches_first = step < 4;

  __device__ static Weights unpack(const Share& share, int /*quad*/) {
    return Weights::of(share, false, 0);
  }

  template <int strips>
  __device__ static void add(const Weights (&weights)[strips], const Q8Chunk* chunks, int tokens,
                             int row, int quad, StripSums* sums) {
#pragma unroll
    for (int n = 0; n < token_fragments; ++n) {
      if ((n > 0 || branches_first) && n % step == 0 && 8 * n >= tokens) break;
      const Q8Chunk* eight = chunks + 8 * n;
      const auto fragment =
          TokenFragment::of(eight[row], eight[2 * quad], eight[2 * quad + 1], quad);
#pragma unroll
      for (int s = 0; s < strips; ++s) add_mma<Share>(weights[s], fragment, sums[s][n]);
    }
  }
};

/// For dp4a, each lane of a quad holds one of a tile's four blocks of 32 columns. They take turns
/// to hand theirs to the other three, so that no sum has to be split among lanes.
template <class Share>
struct Dp4aStrips {
  static constexpr int groups = 32 / Share::group;
  using Weights = Unpacked<Share, groups>;

  __device__ static Weights unpack(const Share& share, int quad) {
    return Weights::of(share, true, groups * quad);
  }

  template <int strips>
  __device__ static void add(const Weights (&own)[strips], const Q8Chunk* chunks, int tokens,
                             int /*row*/, int quad, StripSums* sums) {
#pragma unroll 1
    for (int block = 0; block < 4; ++block) {
      Weights weights[strips];
#pragma unroll
      for (int s = 0; s < strips; ++s) weights[s] = own[s].from_quad(block);
#pragma unroll
      for (int n = 0; n < token_fragments; ++n) {
        if (8 * n >= tokens) break;
#pragma unroll
        for (int odd = 0; odd < 2; ++odd) {
          const Q8Chunk& token = chunks[8 * n + 2 * quad + odd];
          const LaneWords words = LaneWords::of(token, block);
#pragma unroll
          for (int s = 0; s < strips; ++s) {
            float4& sum = sums[s][n];
            add_block(weights[s], 0, words, token.scales[block], odd == 0 ? sum.x : sum.y);
            add_block(weights[s], 1, words, token.scales[block], odd == 0 ? sum.z : sum.w);
          }
        }
      }
    }
  }

 private:
  __device__ static void add_block(const Weights& weights, int side, const LaneWords& words,
                                   float scale, float& sum) {
    const auto dot = [&](const auto& left, int group) {
      int total = biased_zero;
#pragma unroll
      for (int i = group * Share::group / 4; i < (group + 1) * Share::group / 4; ++i)
        total = __dp4a(static_cast<int>(left.word(side, i)), static_cast<int>(words[i]), total);
      return scale_biased(total, scale);
    };
#pragma unroll
    for (int g = 0; g < groups; ++g) {
      sum = fmaf(dot(weights, g), weights.scale(side, g), sum);
      if constexpr (Share::has_offsets) sum = fmaf(dot(Ones{}, g), weights.offset(side, g), sum);
    }
  }
};

/// The part of a matmul that one block computes.
struct TiledPart {
  int first_strip;
  int expert_strip;  ///< where its expert's matrix begins
  int first_row;
  int rows;
  int split;

  /// Blocks that run at the same time cover a band of eight groups of rows, so that both their
  /// weights and their tokens are found in a small L2 cache. A block takes `strips` and `tokens`.
  template <class Block>
  __device__ static TiledPart of(const TiledMatMulTask& task, int strips, int tokens,
                                 Block& block) {
    constexpr int band_groups = 8;
    const int band_blocks = band_groups * divide_up(task.weights.strips, strips);
    const int index = block.index / task.splits;
    const int first_group = index / band_blocks * band_groups;
    const int groups = min(band_groups, task.row_groups - first_group);
    const int group = first_group + index % band_blocks % groups;
    TiledPart part = {index % band_blocks / groups * strips, 0, group * tokens,
                      min(tokens, task.rows - group * tokens), block.index % task.splits};
    if (task.groups == nullptr) return part;
    block.wait();
    part.expert_strip = __ldcg(&task.groups[group].expert) * task.weights.strips;
    part.first_row = __ldcg(&task.groups[group].first);
    part.rows = __ldcg(&task.groups[group].rows);
    return part;
  }
};

/// Copies a block's tokens to shared memory a chunk at a time, to each of two stages in turn. A
/// thread keeps its addresses, because working them out for every chunk would hold up its warp.
class TokenFeed {
 public:
  __device__ TokenFeed(const std::byte* first, int row_bytes, int rows, Q8Chunk* stages)
      : words_(first + threadIdx.x / 8 * row_bytes + threadIdx.x % 8 * 16),
        scales_(first + threadIdx.x * row_bytes + offsetof(Q8Chunk, scales)),
        to_words_(
            reinterpret_cast<std::byte*>(stages[threadIdx.x / 8].words + threadIdx.x % 8 * 4)),
        to_scales_(reinterpret_cast<std::byte*>(stages[threadIdx.x].scales)),
        row_bytes_(row_bytes),
        rows_(rows) {}

  /// The places of absent rows keep stale values, which reach only sums that are never stored.
  __device__ void start_next(bool has_next) {
    const int rows = has_next ? rows_ : 0;
#pragma unroll
    for (int first = 0; first < tiled_tokens; first += tiled_threads / 8) {
      if (first + thread_ / 8 < rows)
        start_copy(to_words_ + first * sizeof(Q8Chunk), words_ + first * row_bytes_);
    }
    if (thread_ < rows) start_copy(to_scales_, scales_);
    end_copy_group();
    words_ += sizeof(Q8Chunk);
    scales_ += sizeof(Q8Chunk);
    to_words_ += to_other_stage_;
    to_scales_ += to_other_stage_;
    to_other_stage_ = -to_other_stage_;
  }

 private:
  const std::byte* words_;
  const std::byte* scales_;
  std::byte* to_words_;
  std::byte* to_scales_;
  int row_bytes_;
  int rows_;
  int thread_ = threadIdx.x;
  int to_other_stage_ = tiled_tokens * sizeof(Q8Chunk);
};

/// Turns four warps' fragments into rows in shared memory, 32 tokens at a time, and applies the
/// epilogue. The sums of each split of the columns go to rows of their own.
template <int fragments>
__device__ __forceinline__ void store_sums(const TiledMatMulTask& task, const TiledPart& part,
                                           const float4 (&sums)[warp_strips][fragments], float unit,
                                           float* shared) {
  constexpr int round_tokens = 32;
  constexpr int stride = tiled_strips * strip_rows + 4;  // padded for the banks
  static_assert(sizeof(float) * round_tokens * stride <= tiled_shared_bytes);
  const int own_warp = warp() % (tiled_threads / 32);
  const int halving = task.epilogue.kind == EpilogueKind::gate_pair ? 1 : 0;
  const int width =
      min(tiled_strips, task.weights.strips - part.first_strip) * strip_rows >> halving;
  const int column = 4 * (lane() & 31 >> halving);
#pragma unroll
  for (int first = 0; first < 8 * fragments; first += round_tokens) {
    if (first >= part.rows) break;
    __syncthreads();
    float* const own =
        shared + 2 * quad_lane() * stride + own_warp * warp_strips * strip_rows + fragment_row();
#pragma unroll
    for (int n = 0; n < round_tokens / 8; ++n) {
#pragma unroll
      for (int s = 0; s < warp_strips; ++s) {
        store_fragment(sums[s][first / 8 + n] * unit, own + 8 * n * stride + s * strip_rows,
                       stride);
      }
    }
    __syncthreads();
    // A warp takes one token, or two if gating halves their width.
    const int rows = min(round_tokens, part.rows - first);
#pragma unroll 1
    for (int lowest = own_warp << halving; lowest < rows; lowest += tiled_threads / 32 << halving) {
      const int token = lowest + (lane() / 16 & halving);
      const bool present = token < rows && column < width;
      const int row = present ? token : lowest;
      apply_epilogue(task.epilogue, part.split * task.rows + part.first_row + first + row,
                     part.first_strip * strip_rows >> halving, present ? column : 0, present,
                     [&](int i) { return *reinterpret_cast<float4*>(shared + row * stride + i); });
    }
  }
}

template <Format format, class Block>
__device__ __forceinline__ void run_tiled_matmul(const TiledMatMulTask& task, Block& block) {
  using Share = typename Tile<format>::Share;
  using Strips = std::conditional_t<Block::tensor_cores, MmaStrips<format>, Dp4aStrips<Share>>;
  const TiledPart part = TiledPart::of(task, tiled_strips, tiled_tokens, block);
  if (part.rows == 0) return;
  const int row_chunks = chunk_count(task.weights.columns);
  const int first_chunk = part.split * task.split_chunks;
  const int chunks = min(task.split_chunks, row_chunks - first_chunk);
  const int own_lane = lane();

  // A warp that lies past the last strips repeats them.
  const int strip = min(part.first_strip + warp_strips * warp(), task.weights.strips - warp_strips);
  const auto* tiles = strip_tiles<format>(task.weights, part.expert_strip + strip) + first_chunk;
  Share shares[warp_strips] = {tiles[0].load(own_lane), tiles[row_chunks].load(own_lane)};
  block.wait();
  const int row_bytes = task.operand.row_bytes;
  const std::byte* operand = task.operand.data +
                             static_cast<std::size_t>(part.first_row) * row_bytes +
                             first_chunk * sizeof(Q8Chunk);
  const auto stage = [&](unsigned chunk) {
    return reinterpret_cast<Q8Chunk*>(block.shared) + chunk % 2 * tiled_tokens;
  };
  TokenFeed feed(operand, row_bytes, part.rows, stage(0));
  feed.start_next(true);

  // With a factor for every 16 weights, the registers hold only one strip at a time.
  constexpr bool is_heavy = Share::group == 16 && (Block::tensor_cores || Share::has_offsets);
  constexpr int strips = is_heavy ? 1 : warp_strips;
  TiledSums sums = {};
#pragma unroll 1
  for (int chunk = 0; chunk < chunks; ++chunk) {
    const bool has_next = chunk + 1 < chunks;
    await_copies<0>();
    feed.start_next(has_next);
    tiles += has_next ? 1 : 0;  // loading the last tiles twice saves a branch
#pragma unroll
    for (int first = 0; first < warp_strips; first += strips) {
      typename Strips::Weights weights[strips];
#pragma unroll
      for (int s = 0; s < strips; ++s) {
        weights[s] = Strips::unpack(shares[first + s], own_lane % 4);
        shares[first + s] = tiles[(first + s) * row_chunks].load(own_lane);
      }
      Strips::template add<strips>(weights, stage(chunk), part.rows, own_lane / 4, own_lane % 4,
                                   sums + first);
    }
  }
  store_sums(task, part, sums, Share::unit, reinterpret_cast<float*>(block.shared));
}

}  // namespace carat::cuda
