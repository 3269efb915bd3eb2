// The interface between a model and the hardware: run this program on this batch.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory_resource>
#include <span>
#include <string>

#include "kernels/ops.h"

namespace carat::kernels {

/// The index of a KV page in its pool. A backend commits a page's memory when it first sees the
/// page, so callers hand out low indices first. A new page holds arbitrary bits.
using PageId = std::int32_t;
inline constexpr PageId no_page = -1;

/// A sequence's page table (block table) for each pool: the page that holds each run of
/// `page_tokens` positions. Entries that no row of the batch attends to may be `no_page`.
using PageTables = std::array<std::span<const PageId>, max_pools>;

struct Row {
  std::int32_t token = 0;  ///< negative for none; see Gather
  std::int32_t position = 0;
  /// The last position that the row attends to. That is usually its own, but it is later inside an
  /// image with bidirectional attention, and earlier for a drafter's row, which stores no keys.
  std::int32_t last_visible = 0;
  std::int32_t sequence = 0;  ///< an index into Batch::sequences

  int last_visible_in(Pool pool) const {
    return pool.bidirectional ? last_visible : std::min(last_visible, position);
  }
};

/// In a batch of up to this many rows, each row gets the same bits as it would alone. Speculative
/// decoding relies on that to be exact.
inline constexpr int max_exact_rows = 8;
inline constexpr int max_candidates = 256;

/// Rows from any mix of sequences, in any order, so prefill and decode are the same call. Attention
/// is fastest when a sequence's rows are adjacent and ascending.
struct Batch {
  std::span<const Row> rows;
  std::span<const PageTables> sequences;
  /// The number of output rows, which are the first rows of the batch.
  int num_outputs = 0;
  /// If positive, LmHead selects this many of each row's best logits (top-k) and leaves its output
  /// buffer unspecified.
  int candidates = 0;

  int count(Rows which) const {
    return which == Rows::all ? static_cast<int>(rows.size()) : num_outputs;
  }
};

struct TokenLogit {
  std::int32_t token = 0;
  float logit = 0;
};

/// MoE routing assigns a row to an expert. A backend sorts the assignments by expert, and `place`
/// is an assignment's index in that order. An ExpertGroup is a run of places with the same expert.
struct Assignment {
  std::int32_t expert;
  std::int32_t place;
  float weight;
};

struct ExpertGroup {
  std::int32_t expert = 0;
  std::int32_t first = 0;
  std::int32_t rows = 0;
};

/// Consecutive tokens of one layer's cache, within one page. Outside a backend, their keys and
/// values are rows in the cache's format, as in a GGUF tensor: [token][head][key, value].
struct CacheSlice {
  int cache = 0;
  PageId page = no_page;
  int first = 0;  ///< within the page, and a multiple of `slice_alignment`
};

inline constexpr int slice_alignment = 32;

/// Receives the seconds that an op took on a batch, once its stage is over.
using OnOpTimed = std::function<void(const Program&, const Op&, const Batch&, double seconds)>;

/// The memory that a backend needs for a program, not counting KV pages.
struct Footprint {
  std::size_t weights = 0;
  std::size_t scratch = 0;
};

/// Runs one program, which must outlive it. Only one thread may use a backend at a time, except
/// where a function says otherwise.
class Backend {
 public:
  virtual ~Backend() = default;

  /// The device and kernels in use, for people to read.
  virtual std::string description() const = 0;

  /// Runs the ops of one stage and waits for them. A batch must go through the stages of its pass
  /// in order. A program with streamed ops may leave out their stages, and is waited for only at
  /// the end of a pass and by `read` and `write`.
  virtual void run(const Batch& batch, int stage) = 0;

  /// The top-k logits of an output row of the last batch, best first, and the lower token first
  /// among equals. A NaN ranks above every number, so that it cannot go unnoticed.
  virtual std::span<const TokenLogit> candidates(int row) const = 0;

  /// Returns true if the backend has already checked that the last batch's logits are finite. False
  /// means that the caller must check.
  virtual bool logits_known_finite() const { return false; }

  /// These copy whole rows of a buffer, from `first_row` on, to or from packed host memory. An op's
  /// output can be read back only if no later op of its stage reads it.
  virtual void read(Buffer buffer, int first_row, std::span<float> values) = 0;
  virtual void write(Buffer buffer, int first_row, std::span<const float> values) = 0;

  /// These copy as many tokens of the KV cache as `rows` holds. A write leaves the tokens up to the
  /// next multiple of `slice_alignment` unspecified. Any thread may call them, even during a run,
  /// as long as nobody else writes to a page that is read, or uses one that is written.
  virtual void read_cache(CacheSlice slice, std::span<std::byte> rows) = 0;
  virtual void write_cache(CacheSlice slice, std::span<const std::byte> rows) = 0;

  /// Host memory that `read` fills fastest. Any thread may use it at any time.
  virtual std::pmr::memory_resource* host_memory() { return std::pmr::new_delete_resource(); }
};

}  // namespace carat::kernels
