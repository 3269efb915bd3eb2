// Attend: which thread takes which queries and keys, and where in the pages they lie.
//
// A task is a band of adjacent rows, one cache head and one part of the keys. All the band's query
// heads for that cache head share a pass over its tiles. Parts take turns at tiles, by their
// absolute position, so they are balanced at any depth and a row's sums are the same in any batch.
#include <algorithm>
#include <limits>
#include <utility>

#include "kernels/cpu/worker.h"

namespace carat::kernels::cpu {
namespace {

constexpr Softmax empty_softmax = {std::numeric_limits<float>::lowest(), 0};

class AttentionOp {
 public:
  AttentionOp(Worker& worker, const Op& step, const PagedAttention& attend)
      : worker_(worker),
        attend_(attend),
        cache_(worker.program.caches[attend.cache]),
        page_offset_(worker.program.page_offset(attend.cache)),
        size_(cache_.head_size),
        group_(attend.queries.width / size_ / cache_.heads),
        rows_(worker.batch.count(step.rows)),
        parts_(rows_ <= max_split_rows ? key_parts(worker.program, cache_) : 1) {}

  void run() {
    TeamMember& team = worker_.team;
    const int heads = cache_.heads;
    if (attend_.store) {
      team.share_each(worker_.batch.count(Rows::all) * heads,
                      [&](int unit) { store(*attend_.store, unit / heads, unit % heads); });
    }
    // A band's tasks are those of its first row. Later rows see more keys, so they start first.
    team.share_each(rows_ * heads * parts_, [&](int unit) {
      const int row = rows_ - 1 - unit / parts_ / heads;
      if (starts_band(row)) attend_band(row, unit / parts_ % heads, unit % parts_);
    });
    if (parts_ > 1) {
      team.share_each(rows_ * heads * group_, [&](int unit) {
        merge(unit / group_ / heads, unit / group_ % heads, unit % group_);
      });
    }
  }

 private:
  const Row& row_at(int row) const { return worker_.batch.rows[row]; }

  /// The positions that a row sees.
  KeyRange visible(int row) const {
    const Pool pool = worker_.program.pools[cache_.pool];
    return {pool.window > 0 ? std::max(0, row_at(row).position - pool.window + 1) : 0,
            row_at(row).last_visible_in(pool) + 1};
  }

  /// Rows of a band follow each other in one sequence, so what they see has no gaps.
  bool starts_band(int row) const {
    return row % (max_tile_queries / group_) == 0 ||
           row_at(row).sequence != row_at(row - 1).sequence ||
           row_at(row).position != row_at(row - 1).position + 1;
  }

  Half* tile(int row, int head, int index) const {
    const int page_tiles = worker_.program.page_tokens / tile_keys;
    const PageId page =
        worker_.batch.sequences[row_at(row).sequence][cache_.pool][index / page_tiles];
    std::byte* start = worker_.workspace.pools[cache_.pool].page(page) + page_offset_;
    return reinterpret_cast<Half*>(start) +
           (head * page_tiles + index % page_tiles) * 2 * tile_keys * size_;
  }

  /// The first tile at or after `index` that belongs to a part.
  int tile_of_part(int index, int part) const {
    return index + (part - index % parts_ + parts_) % parts_;
  }

  float* head_of(Buffer buffer, int row, int head) const {
    return worker_.workspace.row(buffer, row) + head * size_;
  }

  void normalise_and_rotate(const float* head, Vector norm, int row, float* output) const {
    worker_.normalise(head, norm.data(), size_, output);
    worker_.kernels.rope(output, worker_.workspace.cos_sin(attend_.rope, row), size_);
  }

  void store(const Store& store, int row, int head) const {
    float* key = worker_.scratch.rows;
    float* value = key + size_;
    normalise_and_rotate(head_of(store.keys, row, head), store.key_norm, row, key);
    worker_.normalise(head_of(store.values, row, head), nullptr, size_, value);
    const int position = row_at(row).position;
    worker_.kernels.store(key, value, size_, position % tile_keys,
                          tile(row, head, position / tile_keys));
  }

  /// Where a part keeps the results of a row's queries.
  int part_index(int part, int head, int row) const {
    return ((part * cache_.heads + head) * rows_ + row) * group_;
  }

  void attend_band(int first_row, int head, int part) const {
    KeyRange seen = visible(first_row);
    int end_row = first_row + 1;
    for (; end_row < rows_ && !starts_band(end_row); ++end_row)
      seen.end = std::max(seen.end, visible(end_row).end);

    Softmax own_softmax[max_tile_queries];
    KeyRange ranges[max_tile_queries];
    AttentionTask task{};
    task.head_size = size_;
    task.count = (end_row - first_row) * group_;
    task.queries = worker_.scratch.queries;
    task.visible = ranges;
    const int index = part_index(part, head, first_row);
    task.softmax = parts_ > 1 ? worker_.workspace.part_softmax + index : own_softmax;
    task.sums = parts_ > 1 ? worker_.workspace.part_sums + index * size_ : worker_.scratch.sums;
    std::fill_n(task.softmax, task.count, empty_softmax);

    int next = tile_of_part(seen.first / tile_keys, part);
    if (next * tile_keys >= seen.end) return;
    std::fill_n(task.sums, task.count * size_, 0.0F);
    for (int query = 0; query < task.count; ++query) {
      const int row = first_row + query / group_;
      normalise_and_rotate(head_of(attend_.queries, row, head * group_ + query % group_),
                           attend_.query_norm, row, worker_.scratch.queries + query * size_);
    }
    while (next * tile_keys < seen.end) {
      const int current = std::exchange(next, tile_of_part(next + 1, part));
      task.tile = tile(first_row, head, current);
      task.next_tile = next * tile_keys < seen.end ? tile(first_row, head, next) : task.tile;
      task.stored = within_tile(seen, current);
      for (int row = first_row; row < end_row; ++row)
        std::fill_n(ranges + (row - first_row) * group_, group_,
                    within_tile(visible(row), current));
      worker_.kernels.attend(task);
    }
    if (parts_ == 1) write_output(task, first_row, head);
  }

  static KeyRange within_tile(KeyRange positions, int index) {
    return {std::clamp(positions.first - index * tile_keys, 0, tile_keys),
            std::clamp(positions.end - index * tile_keys, 0, tile_keys)};
  }

  void write_output(const AttentionTask& task, int first_row, int head) const {
    for (int query = 0; query < task.count; ++query) {
      worker_.kernels.scale(
          task.sums + query * size_, 1 / task.softmax[query].total, nullptr, size_,
          head_of(attend_.output, first_row + query / group_, head * group_ + query % group_));
    }
  }

  void merge(int row, int head, int member) const {
    const Workspace& workspace = worker_.workspace;
    float peak = empty_softmax.peak;
    for (int part = 0; part < parts_; ++part)
      peak = std::max(peak, workspace.part_softmax[part_index(part, head, row) + member].peak);

    float* output = head_of(attend_.output, row, head * group_ + member);
    std::fill_n(output, size_, 0.0F);
    float total = 0;
    for (int part = 0; part < parts_; ++part) {
      const int index = part_index(part, head, row) + member;
      const Softmax& softmax = workspace.part_softmax[index];
      if (softmax.total == 0) continue;
      const float weight = std::exp(softmax.peak - peak);
      total += weight * softmax.total;
      worker_.kernels.add(workspace.part_sums + index * size_, weight, output, 1, size_, output);
    }
    worker_.kernels.scale(output, 1 / total, nullptr, size_, output);
  }

  Worker& worker_;
  const PagedAttention& attend_;
  const Cache& cache_;
  std::size_t page_offset_;
  int size_;
  int group_;  ///< query heads to a cache head
  int rows_;
  int parts_;
};

}  // namespace

void compute_cos_sin(Worker& worker) {
  const int ropes = static_cast<int>(worker.program.ropes.size());
  worker.team.share_each(worker.batch.count(Rows::all) * ropes, [&](int unit) {
    const int row = unit / ropes;
    const std::vector<float>& frequencies = worker.program.ropes[unit % ropes].frequencies;
    float* cos_sin = worker.workspace.cos_sin(unit % ropes, row);
    for (std::size_t i = 0; i < frequencies.size(); ++i) {
      // In f32, an angle at the end of the context would be off by a hundredth of a radian.
      const double angle = static_cast<double>(frequencies[i]) * worker.batch.rows[row].position;
      cos_sin[i] = static_cast<float>(std::cos(angle));
      cos_sin[frequencies.size() + i] = static_cast<float>(std::sin(angle));
    }
  });
}

void run(Worker& worker, const Op& step, const PagedAttention& attend) {
  AttentionOp(worker, step, attend).run();
}

}  // namespace carat::kernels::cpu
