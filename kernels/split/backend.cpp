#include "kernels/split/backend.h"

#include <algorithm>
#include <optional>

namespace carat::kernels::split {
namespace {

class SplitBackend final : public Backend {
 public:
  SplitBackend(Plan plan, const MakePart& make_part, int streaming_rows)
      : plan_(std::move(plan)),
        streaming_rows_(streaming_rows),
        backends_{make_part(host, plan_.parts[host].program),
                  make_part(gpu, plan_.parts[gpu].program)},
        last_(plan_.segments.back().side),
        crossing_(plan_.crossing_floats, backends_[gpu]->host_memory()) {
    for (const Side side : sides) tables_[side].reserve(plan_.parts[side].program.max_rows);
  }

  std::string description() const override {
    std::string both = backends_[gpu]->description() + " + " + backends_[host]->description();
    const Program& program = plan_.parts[gpu].program;
    if (std::ranges::none_of(program.ops, &Op::streamed) || streaming_rows_ > program.max_rows)
      return both;
    return both + ", streaming weights from " + std::to_string(streaming_rows_) + " tokens";
  }

  void run(const Batch& batch, int stage) override {
    const std::array batches = {batch_for(host, batch), batch_for(gpu, batch)};
    const bool streams = batch.count(Rows::all) >= streaming_rows_;
    for (const Segment& segment : streams ? plan_.streaming_segments : plan_.segments) {
      if (segment.pass != stage) continue;
      for (const Buffer buffer : segment.crossing) copy_to(segment.side, buffer, batch);
      backends_[segment.side]->run(batches[segment.side], segment.stage);
    }
  }

  std::span<const TokenLogit> candidates(int row) const override {
    return backends_[last_]->candidates(row);
  }

  bool logits_known_finite() const override { return backends_[last_]->logits_known_finite(); }

  void read(Buffer buffer, int first_row, std::span<float> values) override {
    backends_[last_]->read(plan_.parts[last_].own(buffer), first_row, values);
  }

  void write(Buffer buffer, int first_row, std::span<const float> values) override {
    for (const Side side : sides) {
      const Part& part = plan_.parts[side];
      if (part.uses(buffer)) backends_[side]->write(part.own(buffer), first_row, values);
    }
  }

  /// A cache that both devices keep is read from the host's copy.
  void read_cache(CacheSlice slice, std::span<std::byte> rows) override {
    for (const Side side : sides) {
      if (const auto own = slice_for(side, slice)) return backends_[side]->read_cache(*own, rows);
    }
  }

  void write_cache(CacheSlice slice, std::span<const std::byte> rows) override {
    for (const Side side : sides) {
      if (const auto own = slice_for(side, slice)) backends_[side]->write_cache(*own, rows);
    }
  }

  std::pmr::memory_resource* host_memory() override { return backends_[last_]->host_memory(); }

 private:
  /// The same slice in that side's program, if it keeps the cache.
  std::optional<CacheSlice> slice_for(Side side, CacheSlice slice) const {
    const std::vector<int>& caches = plan_.parts[side].caches;
    const auto found = std::ranges::find(caches, slice.cache);
    if (found == caches.end()) return {};
    slice.cache = static_cast<int>(found - caches.begin());
    return slice;
  }

  /// The same rows, with the page tables of that side's pools.
  Batch batch_for(Side side, Batch batch) {
    const std::vector<int>& pools = plan_.parts[side].pools;
    tables_[side].clear();
    for (const PageTables& whole : batch.sequences) {
      std::ranges::transform(pools, tables_[side].emplace_back().begin(),
                             [&](int pool) { return whole[pool]; });
    }
    batch.sequences = tables_[side];
    if (side != last_) batch.candidates = 0;
    return batch;
  }

  void copy_to(Side side, Buffer buffer, const Batch& batch) {
    const Part& part = plan_.parts[side];
    const Buffer own = part.own(buffer);
    const int rows = batch.count(part.program.slots[own.slot].rows);
    const int piece = static_cast<int>(crossing_.size()) / buffer.width;
    for (int first = 0; first < rows; first += piece) {
      const std::span values =
          std::span(crossing_).first(std::min(piece, rows - first) * buffer.width);
      backends_[other(side)]->read(plan_.parts[other(side)].own(buffer), first, values);
      backends_[side]->write(own, first, values);
    }
  }

  Plan plan_;
  int streaming_rows_;
  std::array<std::unique_ptr<Backend>, sides.size()> backends_;
  Side last_;  ///< on which every pass ends
  std::pmr::vector<float> crossing_;
  std::array<std::vector<PageTables>, sides.size()> tables_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(const Program& whole, std::span<const Side> op_sides,
                                      const MakePart& make_part, int streaming_rows) {
  const Side first = op_sides.front();
  if (std::ranges::count(op_sides, other(first)) == 0) return make_part(first, whole);
  return std::make_unique<SplitBackend>(divide(whole, op_sides), make_part, streaming_rows);
}

}  // namespace carat::kernels::split
