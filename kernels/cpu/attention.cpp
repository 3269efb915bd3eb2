// Paged attention: which thread takes which queries and keys, and where in the KV pages they lie.
//
// A task is a band of adjacent rows, one KV head and one part of the keys. All the band's query
// heads that share that KV head (GQA) share a pass over its tiles. The parts take tiles in turn, by
// absolute position, so they are balanced at any depth and a row's sums are the same in any batch.
#include <algorithm>
#include <limits>
#include <utility>

#include "kernels/cpu/batch_thread.h"

namespace carat::kernels::cpu {
namespace {

constexpr Softmax empty_softmax = {std::numeric_limits<float>::lowest(), 0};

class AttentionOp {
 public:
  AttentionOp(BatchThread& thread, const Op& op, const PagedAttention& attention)
      : thread_(thread),
        attention_(attention),
        cache_(thread.program.caches[attention.cache]),
        page_offset_(thread.program.page_offset(attention.cache)),
        size_(cache_.head_size),
        group_(attention.queries.width / size_ / cache_.heads),
        rows_(thread.batch.count(op.rows)),
        parts_(rows_ <= max_split_rows ? key_parts(thread.program, cache_) : 1) {}

  void run() {
    PoolThread& pool = thread_.pool;
    const int heads = cache_.heads;
    if (attention_.store) {
      pool.parallel_for(thread_.batch.count(Rows::all) * heads,
                        [&](int unit) { store(*attention_.store, unit / heads, unit % heads); });
    }
    // A band's tasks are those of its first row. Later rows see more keys, so they start first.
    pool.parallel_for(rows_ * heads * parts_, [&](int unit) {
      const int row = rows_ - 1 - unit / parts_ / heads;
      if (starts_band(row)) attend_band(row, unit / parts_ % heads, unit % parts_);
    });
    if (parts_ > 1) {
      pool.parallel_for(rows_ * heads * group_, [&](int unit) {
        merge(unit / group_ / heads, unit / group_ % heads, unit % group_);
      });
    }
  }

 private:
  const Row& row_at(int row) const { return thread_.batch.rows[row]; }

  /// The positions that a row sees.
  KeyRange visible(int row) const {
    const Pool pool = thread_.program.pools[cache_.pool];
    return {pool.window > 0 ? std::max(0, row_at(row).position - pool.window + 1) : 0,
            row_at(row).last_visible_in(pool) + 1};
  }

  /// Rows of a band follow each other in one sequence, so what they see has no gaps.
  bool starts_band(int row) const {
    return row % (max_tile_queries / group_) == 0 ||
           row_at(row).sequence != row_at(row - 1).sequence ||
           row_at(row).position != row_at(row - 1).position + 1;
  }

  std::size_t tile_bytes() const { return tile_keys * cache_.token_bytes(); }

  std::byte* tile(int row, int head, int index) const {
    const int page_tiles = thread_.program.page_tokens / tile_keys;
    const PageId page =
        thread_.batch.sequences[row_at(row).sequence][cache_.pool][index / page_tiles];
    std::byte* start = thread_.workspace.pools[cache_.pool].page(page) + page_offset_;
    return start + (head * page_tiles + index % page_tiles) * tile_bytes();
  }

  const Half* as_f16(const std::byte* tile) const {
    if (cache_.format == Format::f16) return reinterpret_cast<const Half*>(tile);
    thread_.kernels.widen_q8(tile, size_, thread_.scratch.tile);
    return thread_.scratch.tile;
  }

  /// The first tile at or after `index` that belongs to a part.
  int tile_of_part(int index, int part) const {
    return index + (part - index % parts_ + parts_) % parts_;
  }

  float* head_of(Buffer buffer, int row, int head) const {
    return thread_.workspace.row(buffer, row) + head * size_;
  }

  void norm_and_rope(const float* head, Vector norm, int row, float* output) const {
    thread_.normalise(head, norm.data(), size_, output);
    thread_.kernels.rope(output, thread_.workspace.cos_sin(attention_.rope, row), size_);
  }

  void store(const Store& store, int row, int head) const {
    float* key = thread_.scratch.rows;
    float* value = key + size_;
    norm_and_rope(head_of(store.keys, row, head), store.key_norm, row, key);
    thread_.normalise(head_of(store.values, row, head), nullptr, size_, value);
    const int position = row_at(row).position;
    std::byte* const to = tile(row, head, position / tile_keys);
    if (cache_.format == Format::q8_0)
      return thread_.kernels.store_q8(key, value, size_, position % tile_keys, to);
    thread_.kernels.store(key, value, size_, position % tile_keys, reinterpret_cast<Half*>(to));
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
    task.next_tile_bytes = tile_bytes();
    task.head_size = size_;
    task.count = (end_row - first_row) * group_;
    task.queries = thread_.scratch.queries;
    task.visible = ranges;
    const int index = part_index(part, head, first_row);
    task.softmax = parts_ > 1 ? thread_.workspace.part_softmax + index : own_softmax;
    task.sums = parts_ > 1 ? thread_.workspace.part_sums + index * size_ : thread_.scratch.sums;
    std::fill_n(task.softmax, task.count, empty_softmax);

    int next = tile_of_part(seen.first / tile_keys, part);
    if (next * tile_keys >= seen.end) return;
    std::fill_n(task.sums, task.count * size_, 0.0F);
    for (int query = 0; query < task.count; ++query) {
      const int row = first_row + query / group_;
      norm_and_rope(head_of(attention_.queries, row, head * group_ + query % group_),
                    attention_.query_norm, row, thread_.scratch.queries + query * size_);
    }
    while (next * tile_keys < seen.end) {
      const int current = std::exchange(next, tile_of_part(next + 1, part));
      task.tile = as_f16(tile(first_row, head, current));
      task.next_tile = tile(first_row, head, next * tile_keys < seen.end ? next : current);
      task.stored = within_tile(seen, current);
      for (int row = first_row; row < end_row; ++row)
        std::fill_n(ranges + (row - first_row) * group_, group_,
                    within_tile(visible(row), current));
      thread_.kernels.attend(task);
    }
    if (parts_ == 1) write_output(task, first_row, head);
  }

  static KeyRange within_tile(KeyRange positions, int index) {
    return {std::clamp(positions.first - index * tile_keys, 0, tile_keys),
            std::clamp(positions.end - index * tile_keys, 0, tile_keys)};
  }

  void write_output(const AttentionTask& task, int first_row, int head) const {
    for (int query = 0; query < task.count; ++query) {
      thread_.kernels.scale(
          task.sums + query * size_, 1 / task.softmax[query].total, nullptr, size_,
          head_of(attention_.output, first_row + query / group_, head * group_ + query % group_));
    }
  }

  void merge(int row, int head, int member) const {
    const Workspace& workspace = thread_.workspace;
    float peak = empty_softmax.peak;
    for (int part = 0; part < parts_; ++part)
      peak = std::max(peak, workspace.part_softmax[part_index(part, head, row) + member].peak);

    float* output = head_of(attention_.output, row, head * group_ + member);
    std::fill_n(output, size_, 0.0F);
    float total = 0;
    for (int part = 0; part < parts_; ++part) {
      const int index = part_index(part, head, row) + member;
      const Softmax& softmax = workspace.part_softmax[index];
      if (softmax.total == 0) continue;
      const float weight = std::exp(softmax.peak - peak);
      total += weight * softmax.total;
      thread_.kernels.add(workspace.part_sums + index * size_, weight, output, 1, size_, output);
    }
    thread_.kernels.scale(output, 1 / total, nullptr, size_, output);
  }

  BatchThread& thread_;
  const PagedAttention& attention_;
  const Cache& cache_;
  std::size_t page_offset_;
  int size_;
  int group_;  ///< query heads for each KV head
  int rows_;
  int parts_;
};

}  // namespace

void compute_cos_sin(BatchThread& thread) {
  const int ropes = static_cast<int>(thread.program.ropes.size());
  thread.pool.parallel_for(thread.batch.count(Rows::all) * ropes, [&](int unit) {
    const int row = unit / ropes;
    const std::vector<float>& frequencies = thread.program.ropes[unit % ropes].frequencies;
    float* cos_sin = thread.workspace.cos_sin(unit % ropes, row);
    for (std::size_t i = 0; i < frequencies.size(); ++i) {
      // In f32, an angle at the end of the context would be off by a hundredth of a radian.
      const double angle = static_cast<double>(frequencies[i]) * thread.batch.rows[row].position;
      cos_sin[i] = static_cast<float>(std::cos(angle));
      cos_sin[frequencies.size() + i] = static_cast<float>(std::sin(angle));
    }
  });
}

void run(BatchThread& thread, const Op& op, const PagedAttention& attention) {
  AttentionOp(thread, op, attention).run();
}

}  // namespace carat::kernels::cpu
