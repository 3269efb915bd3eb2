// The seam between a model and the hardware: "run this program on this batch".
#pragma once

#include <array>
#include <cstdint>
#include <memory_resource>
#include <span>
#include <string>

#include "kernels/ops.h"

namespace carat::kernels {

/// An index into a pool. A backend commits memory for a page when it first meets it, so callers
/// hand out low indices first. A new page holds arbitrary bits.
using PageId = std::int32_t;
inline constexpr PageId no_page = -1;

/// Per pool, the page that holds each run of `page_tokens` positions of one sequence. Entries that
/// no row of the batch can see may be `no_page`.
using PageTables = std::array<std::span<const PageId>, max_pools>;

struct Row {
  std::int32_t token = 0;  ///< negative for none; see Gather
  std::int32_t position = 0;
  /// The last position that the row sees: its own, a later one of the same batch, or, if the row
  /// stores nothing, an earlier one.
  std::int32_t last_visible = 0;
  std::int32_t sequence = 0;  ///< an index into Batch::sequences

  int last_visible_in(Pool pool) const {
    return pool.bidirectional ? last_visible : std::min(last_visible, position);
  }
};

/// Up to this many rows in a batch get the same bits as they would one at a time.
inline constexpr int max_exact_rows = 8;
inline constexpr int max_candidates = 256;

/// Rows from any mix of sequences, in any order. Attention is fastest when a sequence's rows are
/// adjacent and ascending.
struct Batch {
  std::span<const Row> rows;
  std::span<const PageTables> sequences;
  /// How many of the leading rows have their output wanted.
  int num_outputs = 0;
  /// If positive, a Head yields this many candidates a row and leaves its buffer unspecified.
  int candidates = 0;

  int count(Rows which) const {
    return which == Rows::all ? static_cast<int>(rows.size()) : num_outputs;
  }
};

struct TokenLogit {
  std::int32_t token = 0;
  float logit = 0;
};

/// How a backend sorts rows by expert: each of a row's assignments gets a place, and a group is a
/// run of places with one expert.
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

/// The memory that a backend needs for a program, KV pages apart.
struct Footprint {
  std::size_t weights = 0;
  std::size_t scratch = 0;
};

/// Runs one program, which outlives it, for one thread at a time.
class Backend {
 public:
  virtual ~Backend() = default;

  /// The device and kernels in use, for people to read.
  virtual std::string description() const = 0;

  /// Returns once every step of the stage is done. A batch goes through a pass in order.
  virtual void run(const Batch& batch, int stage) = 0;

  /// The best logits of a wanted row of the last batch, best first, the lower token first among
  /// equals. A NaN ranks above every number, so that it cannot go unnoticed.
  virtual std::span<const TokenLogit> candidates(int row) const = 0;

  /// True spares the caller a pass over the last batch's logits; false says nothing.
  virtual bool logits_known_finite() const { return false; }

  /// Copy whole rows of a buffer, from `first_row` on, to or from packed host memory. A step's
  /// output can be read back only if no later step of its stage reads it.
  virtual void read(Buffer buffer, int first_row, std::span<float> values) = 0;
  virtual void write(Buffer buffer, int first_row, std::span<const float> values) = 0;

  /// Host memory that `read` fills fastest. Any thread may use it at any time.
  virtual std::pmr::memory_resource* host_memory() { return std::pmr::new_delete_resource(); }
};

}  // namespace carat::kernels
