// The ops in which a model is written. A Program is a flat list of coarse ops over float buffers,
// and a Backend runs it on a batch of rows, one row for each token. The formulas below use:
//
//   rms(x) = x / sqrt(mean(x^2) + epsilon)      norm(x, w) = rms(x) * w
//   gelu(x) = 0.5 x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3)))
//
// No op writes a buffer that it reads. Any number of threads may therefore recompute an op's input
// while others are already writing its output.
#pragma once

#include <algorithm>
#include <optional>
#include <variant>
#include <vector>

#include "kernels/format.h"

namespace carat::kernels {

/// Which rows of a batch an op computes, or a buffer holds: all of them, or only the output rows,
/// whose logits are needed. Output rows come first in a batch, so either set is a prefix.
enum class Rows : std::uint8_t { all, outputs };

/// Memory for activations, with `width` floats in each row.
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

/// The residual connection: sum = (source + norm(branch, norm)) * scale.
struct Residual {
  Buffer branch;
  Vector norm;
  float scale = 1;
  Buffer sum;
};

/// The input of a matmul, with the work that is fused in front of it. First the residual branch, if
/// any, is added to `source`. Then RMSNorm is applied, unless `norm` is empty.
struct Input {
  Buffer source;
  std::optional<Residual> residual = {};
  Vector norm = {};
};

/// The embedding lookup: output = table[token] * scale. Only the rows of the batch's tokens are
/// ever read.
struct Gather {
  Matrix table;
  float scale = 1;
  Buffer output;
  /// The token to use for rows that have none, such as an image's. Without a stand-in, those rows
  /// keep what the caller wrote to the output.
  std::optional<int> stand_in = {};
  /// The table lies in a read-only mapping of a file, so a backend may drop its pages after use.
  bool file_backed = false;
};

inline constexpr int max_fused_matrices = 3;

/// Multiplies the input by up to three matrices, such as Q, K and V, and writes the results side by
/// side. The matrices may differ in format.
struct MatMul {
  Input input;
  std::vector<Matrix> matrices;
  Buffer output;
  /// Set where rounding errors do the most harm. A backend that copies the weights anyway should
  /// then leave the input unquantised.
  bool sensitive = false;
};

/// The gated activation: output = gelu(gate @ input) * factor. The factor is either a second matmul
/// (the up projection) or a buffer of ready values.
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

/// Mixture of experts (MoE). Routing sends a row to the `used` experts with the best scores, the
/// lower one first among equals. With h = norm(source, norm) and p = softmax(score_scale * their
/// scores):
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

  /// An upper bound on the number of groups when each expert's rows are cut into groups of `size`.
  int max_groups(int rows, int size) const {
    return std::min(rows * used, count() + (rows > size ? rows * used / size : 0));
  }
};

/// RMSNorm and an addition, for each run of `norm.size()` columns. The source is normalised too if
/// `source_norm` is given.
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

/// What an attention op writes to the KV cache: for each head, RoPE(norm(keys, key_norm)) and
/// rms(values), rounded to the cache's format. `keys` and `values` may be the same buffer.
struct Store {
  Buffer keys;
  Buffer values;
  Vector key_norm;
};

/// Attention over the paged KV cache. It first stores the keys and values of every row of the
/// batch, even if the op itself runs on the output rows only. Then, for each head and with no
/// further scale:
/// output = softmax(RoPE(norm(queries, query_norm)) . keys) @ values
/// With grouped-query attention (GQA), 1, 2, 4, 8 or 16 consecutive query heads share a KV head.
struct PagedAttention {
  Buffer queries;
  Vector query_norm;
  std::optional<Store> store;
  int rope = 0;
  int cache = 0;
  Buffer output;
};

/// A vocabulary divided into clusters of equal size. Only the tokens of the `used` clusters with
/// the best scores need logits.
struct Clusters {
  Buffer scores;
  int used = 0;
  std::span<const std::int32_t> members;  ///< cluster by cluster
};

/// The logits: output = soft_cap * tanh(matrix @ input / soft_cap), or the plain matmul if soft_cap
/// is 0.
struct LmHead {
  Input input;
  Matrix matrix;
  float soft_cap = 0;
  Buffer output;
  /// If present, a backend may give minus infinity for the tokens of the other clusters. The input
  /// must then have a norm and no residual, and there must be no soft cap.
  std::optional<Clusters> clusters = {};
};

struct Op {
  std::variant<Gather, MatMul, GeGLU, MoE, NormAdd, PagedAttention, LmHead> kind;
  Rows rows = Rows::all;
  /// A backend runs one stage at a time, so that another backend can work between two stages.
  /// Stages count up from 0.
  int stage = 0;
  /// Set if its matrices stay in host memory. A GPU then streams them in each time that it runs.
  bool streamed = false;
  /// Set if only the next op reads its output, so a backend may hand that over in any form.
  bool feeds_next_only = false;
};

/// Rotary position embedding (RoPE): elements i and i + size / 2 of a head are rotated by position
/// * frequencies[i] radians.
struct Rope {
  std::vector<float> frequencies;
};

/// A pool of KV pages. Its layers share a sequence's page table, so one page holds a run of tokens
/// for all of them.
struct Pool {
  /// The sliding window: a query at position p sees the keys after p - window. With 0 it sees them
  /// all.
  int window = 0;
  bool bidirectional = true;  ///< if false, attention is causal whatever a Row says
  /// If positive, a GPU holds at most this many pages and swaps the least recently used ones to the
  /// host. One batch must not attend to more.
  int device_pages = 0;
};

inline constexpr int max_pools = 2;

/// The KV cache of one layer.
struct Cache {
  int pool = 0;
  int heads = 0;
  int head_size = 0;            ///< 256 or 512
  Format format = Format::f16;  ///< or q8_0

  /// The size of one head's key and value.
  std::size_t token_bytes() const { return Matrix{format, 2, head_size}.bytes(); }
};

struct Program {
  std::vector<Op> ops;
  std::vector<Slot> slots;
  std::vector<Rope> ropes;
  std::vector<Pool> pools;
  std::vector<Cache> caches;
  /// The stages at which a batch can begin. The batch then runs up to the next entry, which makes
  /// one forward pass. An MTP drafter's layers are a second pass.
  std::vector<int> entries = {0};
  float epsilon = 1e-6F;
  int page_tokens = 64;  ///< a power of two, 32 or more
  int max_rows = 512;    ///< in one batch
  int max_outputs = 64;  ///< output rows in one batch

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
      return std::ranges::partition_point(ops, [&](const Op& op) { return op.stage < end; });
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
      if (cache.pool == pool) bytes += cache.token_bytes() * page_tokens * cache.heads;
    }
    return bytes;
  }
};

}  // namespace carat::kernels
