// Two layers of attention on a backend, beside a plain record of every key and value they stored.
#pragma once

#include <map>
#include <optional>

#include "tests/kernels/harness.h"

namespace carat::kernels::test {

struct AttentionShape {
  int head_size = 256;
  int cache_heads = 1;
  int group = 2;  ///< query heads to a cache head
  int window = 0;
  int page_tokens = 64;
  bool keys_are_values = false;
  bool shuffled_pages = true;
  Rows rows = Rows::all;
  /// The standard deviation of the scores: at 2, some keys dominate but all of them count.
  double score_spread = 2;
  Format format = Format::f16;
  int device_pages = 0;

  /// f16 keeps 11 bits, an RMS error of at most 2^-11 / sqrt(3). Rounded keys, and on a GPU
  /// queries, each move a score by that times its spread, and so a weight by the same share.
  /// Rounded values, and on a GPU weights, each add it once more. The four are independent; twice
  /// their sum allows for the worst of many rows. A Q8_0 cache rounds keys and values to steps of
  /// 1 / 127 of a block's largest, which is at most three times the RMS here.
  double tolerance() const;
};

/// Consecutive positions of a sequence.
std::vector<Row> rows_from(int sequence, int first, int count);

class AttentionRig {
 public:
  AttentionRig(const Target& target, const AttentionShape& shape);

  /// Leaves NaN in the first `pages` pages and in the backend's scratch.
  void poison(int pages);

  /// Runs rows whose inputs depend only on their sequence and position. Returns the outputs of the
  /// layer that stores and of one that shares its cache, side by side.
  Table run(const std::vector<Row>& rows, int num_outputs = 0);

  /// What `run` should have returned for one of the rows run so far.
  Table expected(const Row& row) const;

  /// Runs rows, and returns the worst error among up to a dozen, the first and last included.
  double error(const std::vector<Row>& rows, int num_outputs = 0);

  /// Reads a sequence's keys and values from the backend, 32 tokens at a time, and returns their
  /// worst error. It then writes them to new pages, which the sequence uses from then on.
  double move_cache(int sequence);

 private:
  struct History {
    std::vector<PageId> pages;
    std::map<int, Table> keys;
    std::map<int, Table> values;
  };

  void build_program();
  Table inputs(const Row& row) const;
  void record(const Row& row, const Table& input);
  int first_visible(const Row& row) const;
  std::vector<PageId> visible_pages(int sequence, const std::vector<Row>& rows);

  AttentionShape shape_;
  Random random_;
  Program program_;
  Buffer input_;
  Buffer output_;
  std::vector<PagedAttention> layers_;
  std::optional<Rig> rig_;
  std::map<int, History> sequences_;
  int pages_used_ = 0;
};

}  // namespace carat::kernels::test
