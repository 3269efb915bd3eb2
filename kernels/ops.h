// The vocabulary in which a model is written: a flat list of coarse steps over float buffers.
//
//   rms(x) = x / sqrt(mean(x^2) + epsilon)      norm(x, w) = rms(x) * w
//   gelu(x) = 0.5 x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3)))
//
// No step writes a buffer that it reads, so any number of workers may recompute a step's input
// while others already write its output.
#pragma once

#include <algorithm>
#include <optional>
#include <variant>
#include <vector>

#include "kernels/format.h"

namespace carat::kernels {

/// Which rows of a batch a step computes, or a buffer holds. Rows whose output is wanted come
/// first in a batch, so either set is a prefix.
enum class Rows : std::uint8_t { all, outputs };

/// Storage for `width` floats a row.
struct Slot {
  int width = 0;
  Rows rows = Rows::all;
};

/// A range of columns in a slot.
struct Buffer {
  int slot = 0;
  int offset = 0;
  int width = 0;

  Buffer columns(int first, int count) const { return {slot, offset + first, count}; }
};

/// sum = (source + norm(branch, norm)) * scale
struct Residual {
  Buffer branch;
  Vector norm;
  float scale = 1;
  Buffer sum;
};

/// What a matrix is multiplied by: `source`, or its sum with a residual branch, then normalised
/// unless `norm` is empty.
struct Input {
  Buffer source;
  std::optional<Residual> residual = {};
  Vector norm = {};
};

/// output = table[token] * scale. Only the rows asked for are ever read.
struct Gather {
  Matrix table;
  float scale = 1;
  Buffer output;
  /// The token of rows that have none. Without it, they keep what was written to the output.
  std::optional<int> stand_in = {};
};

inline constexpr int max_fused_matrices = 3;

/// output = the products of each matrix with the input, side by side. Formats may differ.
struct MatMul {
  Input input;
  std::vector<Matrix> matrices;
  Buffer output;
  /// Errors here grow the most. A backend that copies weights anyway should not round the input.
  bool sensitive = false;
};

/// output = gelu(gate @ input) * factor, the factor being a second product or ready values.
struct GeGLU {
  Input input;
  Matrix gate;
  std::variant<Matrix, Buffer> factor;
  Buffer output;
};

/// One matrix for each expert, `stride` rows apart.
struct ExpertMatrices {
  Matrix first;
  int stride = 0;

  Matrix operator[](int expert) const { return first.row_range(expert * stride, first.rows); }
};

inline constexpr int max_experts = 256;
inline constexpr int max_used_experts = 16;

/// A row goes to the `used` experts with the best scores, the lower one first among equals. With
/// h = norm(source, norm) and p = softmax(score_scale * their scores):
/// output = the sum of p[e] * scales[e] * down[e] @ (gelu(gate[e] @ h) * (up[e] @ h))
struct MoE {
  Buffer source;
  Vector norm;
  Buffer scores;
  float score_scale = 1;
  int used = 0;
  ExpertMatrices gate;
  ExpertMatrices up;
  ExpertMatrices down;
  Vector scales;
  Buffer output;

  int count() const { return scores.width; }

  /// The most groups that `rows` rows make, when each expert's are cut into groups of `size`.
  int max_groups(int rows, int size) const {
    return std::min(rows * used, count() + (rows > size ? rows * used / size : 0));
  }
};

/// For each run of `norm.size()` columns, with the source normalised too if it has weights:
/// output = (norm(branch * branch_scale, norm) + source) * scale
struct NormAdd {
  Buffer source;
  Vector source_norm = {};
  Buffer branch;
  float branch_scale = 1;
  Vector norm;
  float scale = 1;
  Buffer output;
};

/// Per head, the cache receives rotate(norm(keys, key_norm)) and rms(values), rounded to f16.
/// `keys` and `values` may be the same buffer.
struct Store {
  Buffer keys;
  Buffer values;
  Vector key_norm;
};

/// First stores, for every row of the batch whatever the step's own rows are. Then, per head,
/// output = softmax(rotate(norm(queries, query_norm)) . keys) @ values, with no further scale.
/// Consecutive query heads share a cache head, 1, 2, 4, 8 or 16 of them.
struct PagedAttention {
  Buffer queries;
  Vector query_norm;
  std::optional<Store> store;
  int rope = 0;
  int cache = 0;
  Buffer output;
};

/// Equal groups of a head's rows, of which only the `used` with the best scores matter.
struct Clusters {
  Buffer scores;
  int used = 0;
  std::span<const std::int32_t> members;  ///< cluster by cluster
};

/// output = soft_cap * tanh(matrix @ input / soft_cap), or the bare product if soft_cap is 0.
struct LmHead {
  Input input;
  Matrix matrix;
  float soft_cap = 0;
  Buffer output;
  /// Lets a backend give minus infinity for the other rows. With a norm, no residual, no cap.
  std::optional<Clusters> clusters = {};
};

struct Op {
  std::variant<Gather, MatMul, GeGLU, MoE, NormAdd, PagedAttention, LmHead> kind;
  Rows rows = Rows::all;
  /// A backend runs one stage at a time, so that another can work between. They count up from 0.
  int stage = 0;
};

/// Elements i and i + size / 2 of a head turn by position * frequencies[i] radians.
struct Rope {
  std::vector<float> frequencies;
};

/// The caches of a pool share a sequence's page table: one page holds its tokens for all of them.
struct Pool {
  /// A query at position p sees the keys after p - window; 0 lets it see them all.
  int window = 0;
  bool bidirectional = true;  ///< if not, it sees none past p, whatever its row says
};

inline constexpr int max_pools = 2;

/// The keys and values that one layer keeps.
struct Cache {
  int pool = 0;
  int heads = 0;
  int head_size = 0;  ///< 256 or 512
};

struct Program {
  std::vector<Op> ops;
  std::vector<Slot> slots;
  std::vector<Rope> ropes;
  std::vector<Pool> pools;
  std::vector<Cache> caches;
  /// The stages at which a batch can begin. It goes on until the next of them: that is a pass.
  std::vector<int> entries = {0};
  float epsilon = 1e-6F;
  int page_tokens = 64;  ///< a power of two, 32 or more
  int max_rows = 512;    ///< in one batch
  int max_outputs = 64;  ///< of those, rows whose output is wanted

  Buffer add_buffer(int width, Rows rows = Rows::all) {
    slots.push_back({width, rows});
    return {static_cast<int>(slots.size()) - 1, 0, width};
  }

  int stage_count() const { return ops.empty() ? 1 : ops.back().stage + 1; }

  bool is_entry(int stage) const { return std::ranges::binary_search(entries, stage); }

  int end_of_pass(int stage) const {
    const auto next = std::ranges::upper_bound(entries, stage);
    return next == entries.end() ? stage_count() : *next;
  }

  std::span<const Op> ops_of(int stage) const {
    const auto before = [&](int end) {
      return std::ranges::partition_point(ops, [&](const Op& step) { return step.stage < end; });
    };
    return {before(stage), before(stage + 1)};
  }

  int capacity(Rows rows) const { return rows == Rows::all ? max_rows : max_outputs; }

  std::size_t slot_bytes(const Slot& slot) const {
    return sizeof(float) * slot.width * capacity(slot.rows);
  }

  /// A page holds its pool's caches one after another. How a cache's part is ordered is up to the
  /// backend.
  std::size_t page_offset(int cache) const { return page_bytes_before(caches[cache].pool, cache); }
  std::size_t page_bytes(int pool) const { return page_bytes_before(pool, caches.size()); }

 private:
  std::size_t page_bytes_before(int pool, std::size_t end) const {
    std::size_t bytes = 0;
    for (const Cache& cache : std::span(caches).first(end)) {
      if (cache.pool == pool)
        bytes += 2 * sizeof(Half) * page_tokens * cache.heads * cache.head_size;
    }
    return bytes;
  }
};

}  // namespace carat::kernels
