// The pages of one sequence. The global table is always whole. The sliding table keeps only the
// window, and a page more, behind the sequence's end and behind each pin:
//
//                          pin                    pin                  size
//   global    [0][1][2][3][4][5][6][7][8][9][10][11][12][13][14][15][16]
//   sliding    -  - [2][3][4] -  -  -  - [0][ 1][ 5]  -   - [ 7][ 8][ 6]
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "engine/kv/page_allocator.h"
#include "engine/model/config.h"

namespace carat {

struct PageGeometry {
  int page_tokens = 0;
  int window = 0;
  int context = 0;
  /// One for the answer that may be regenerated, one for the message before it that may be edited.
  int pins = 2;

  int pages_for(int tokens) const { return (tokens + page_tokens - 1) / page_tokens; }

  /// The most pages that one sequence holds in a pool while it grows by `batch` tokens at a time.
  int most_pages(int pool, int batch) const;
};

class PageTable {
 public:
  PageTable(PageAllocator& allocator, const PageGeometry& geometry);
  PageTable(const PageTable&) = delete;
  PageTable& operator=(const PageTable&) = delete;
  ~PageTable();

  /// How many leading positions have been computed.
  int size() const { return size_; }
  kernels::PageTables tables() const { return {tables_[global_pool], tables_[sliding_pool]}; }

  /// Finds pages for the positions below `end`. If it throws, it has taken none.
  void reserve(int end);

  /// Takes what it can of the same pages, within `ceiling` bytes. Returns the pool that ran out.
  std::optional<int> try_reserve(int end, std::size_t ceiling);

  /// Trades its pages for a share in these, which are whole and computed. It never writes to them,
  /// so it must not then be rewound into them, unless to 0.
  void share(kernels::PageTables tables);

  /// Notes that the reserved positions below `end` are computed, and frees what left the window.
  void advance(int end);

  /// Keeps a return to `position`, or to a page before it, cheap. Displaces the oldest pin.
  void pin(int position);

  /// Shrinks to the largest size, up to `limit`, whose whole window is still held. Pins past
  /// `limit` move back to it.
  void rewind(int limit) noexcept;

 private:
  int first_kept_page(int anchor) const;
  bool is_pinned(int page) const;
  int best_resume_point(int limit) const;
  void reclaim_from(int first_page) noexcept;
  void drop_pages_from(int first_page) noexcept;

  PageAllocator& allocator_;
  PageGeometry geometry_;
  std::array<std::vector<PageId>, kernels::max_pools> tables_;
  std::vector<int> pins_;  ///< oldest first
  int size_ = 0;
};

}  // namespace carat
