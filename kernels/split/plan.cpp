#include "kernels/split/plan.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "carat/error.h"

namespace carat::kernels::split {
namespace {

void add(Operands& operands, Input& input) {
  operands.read.push_back(&input.source);
  if (!input.residual) return;
  operands.read.push_back(&input.residual->branch);
  operands.written.push_back(&input.residual->sum);
}

void add(Operands&, Gather&) {}

void add(Operands& operands, MatMul& matmul) {
  add(operands, matmul.input);
  operands.multiplied = matmul.matrices;
}

void add(Operands& operands, GeGLU& gate) {
  add(operands, gate.input);
  operands.multiplied = {gate.gate};
  if (auto* factor = std::get_if<Buffer>(&gate.factor)) {
    operands.read.push_back(factor);
  } else {
    operands.multiplied.push_back(std::get<Matrix>(gate.factor));
  }
}

void add(Operands& operands, MoE& experts) {
  operands.read = {&experts.source, &experts.scores};
  operands.multiplied = {experts.gate.first, experts.up.first, experts.down.first};
}

void add(Operands& operands, NormAdd& norm_add) {
  operands.read = {&norm_add.source, &norm_add.branch};
}

void add(Operands& operands, PagedAttention& attention) {
  operands.read = {&attention.queries};
  if (!attention.store) return;
  operands.read.push_back(&attention.store->keys);
  operands.read.push_back(&attention.store->values);
}

void add(Operands& operands, LmHead& head) {
  add(operands, head.input);
  if (head.clusters) operands.read.push_back(&head.clusters->scores);
  operands.multiplied = {head.matrix};
}

}  // namespace

Operands::Operands(Op& op) {
  std::visit(
      [this](auto& kind) {
        add(*this, kind);
        written.push_back(&kind.output);
      },
      op.kind);
}

namespace {

int end_of(Buffer buffer) { return buffer.offset + buffer.width; }

Buffer between(int slot, int first, int end) { return {slot, first, end - first}; }

/// A set of columns in any slots, as ranges that neither overlap nor touch.
class Columns {
 public:
  const std::vector<Buffer>& ranges() const { return ranges_; }

  void add(Buffer buffer) {
    std::erase_if(ranges_, [&](Buffer range) {
      const bool joins = range.slot == buffer.slot && range.offset <= end_of(buffer) &&
                         buffer.offset <= end_of(range);
      if (joins) {
        buffer = between(buffer.slot, std::min(range.offset, buffer.offset),
                         std::max(end_of(range), end_of(buffer)));
      }
      return joins;
    });
    ranges_.push_back(buffer);
  }

  /// Returns the parts of `buffer` that were in the set.
  std::vector<Buffer> remove(Buffer buffer) {
    std::vector<Buffer> removed;
    for (const Buffer range : std::exchange(ranges_, {})) {
      const int first = std::max(range.offset, buffer.offset);
      const int end = std::min(end_of(range), end_of(buffer));
      if (range.slot != buffer.slot || first >= end) {
        ranges_.push_back(range);
        continue;
      }
      removed.push_back(between(range.slot, first, end));
      if (range.offset < first) ranges_.push_back(between(range.slot, range.offset, first));
      if (end < end_of(range)) ranges_.push_back(between(range.slot, end, end_of(range)));
    }
    return removed;
  }

 private:
  std::vector<Buffer> ranges_;
};

int index_in(const std::vector<int>& list, int value) {
  return static_cast<int>(std::ranges::find(list, value) - list.begin());
}

/// The index in `own` of `whole[index]`, which is copied there when it is first asked for.
template <typename T>
int adopt(const std::vector<T>& whole, int index, std::vector<T>& own, std::vector<int>& origins) {
  const int found = index_in(origins, index);
  if (found == std::ssize(origins)) {
    origins.push_back(index);
    own.push_back(whole[index]);
  }
  return found;
}

/// Collects one side's ops, and renumbers what they refer to.
class PartBuilder {
 public:
  PartBuilder(const Program& whole, Side side)
      : whole_(whole), side_(side), part_{whole, {}, {}, {}, {}} {
    Program& program = part_.program;
    program.ops.clear();
    program.slots.clear();
    program.ropes.clear();
    program.pools.clear();
    program.caches.clear();
    program.entries.clear();
  }

  void add(Op op, int stage) {
    const Operands operands(op);
    for (Buffer* buffer : operands.read) renumber(*buffer);
    for (Buffer* buffer : operands.written) renumber(*buffer);
    if (auto* attention = std::get_if<PagedAttention>(&op.kind)) renumber(*attention);
    if (side_ == host || !op.streamed)
      part_.multiplied.insert(part_.multiplied.end(), operands.multiplied.begin(),
                              operands.multiplied.end());
    if (std::exchange(pass_, op.stage) != op.stage) part_.program.entries.push_back(stage);
    op.stage = stage;
    part_.program.ops.push_back(std::move(op));
  }

  Part finish() {
    for (Cache& cache : part_.program.caches)
      cache.pool = adopt(whole_.pools, cache.pool, part_.program.pools, part_.pools);
    return std::move(part_);
  }

 private:
  /// A slot is only as wide as this side needs it.
  void renumber(Buffer& buffer) {
    std::vector<Slot>& slots = part_.program.slots;
    const int known = static_cast<int>(slots.size());
    buffer.slot = adopt(whole_.slots, buffer.slot, slots, part_.slots);
    int& width = slots[buffer.slot].width;
    const int needed = (end_of(buffer) + dimension_multiple - 1) / dimension_multiple;
    width = std::max(buffer.slot == known ? 0 : width, needed * dimension_multiple);
  }

  void renumber(PagedAttention& attention) {
    if (!attention.store && index_in(part_.caches, attention.cache) == std::ssize(part_.caches))
      throw Error("an op attends to a cache that is filled on another device");
    attention.cache = adopt(whole_.caches, attention.cache, part_.program.caches, part_.caches);
    attention.rope = adopt(whole_.ropes, attention.rope, part_.program.ropes, ropes_);
  }

  const Program& whole_;
  Side side_;
  Part part_;
  int pass_ = -1;  ///< of the last op
  std::vector<int> ropes_;
};

/// Lists the segments of a batch, with the copies that each needs first.
class RouteBuilder {
 public:
  void begin_segment(int pass, Side side, int stage) {
    if (segments.empty() || segments.back().pass != pass) stale_ = {};
    segments.push_back({pass, side, stage, {}});
    crossing_ = {};
  }

  void add(const Operands& operands) {
    const Side side = segments.back().side;
    for (const Buffer* buffer : operands.read) {
      for (const Buffer missing : stale_[side].remove(*buffer)) crossing_.add(missing);
    }
    for (const Buffer* buffer : operands.written) {
      stale_[side].remove(*buffer);
      stale_[other(side)].add(*buffer);
    }
    segments.back().crossing = crossing_.ranges();
  }

  std::vector<Segment> segments;

 private:
  std::array<Columns, sides.size()> stale_;  ///< last written on the other side, and not yet copied
  Columns crossing_;
};

/// Returns the size of the largest copy, or of a piece of it that is quick to pin.
std::size_t crossing_floats(const Program& whole, std::span<const Segment> segments) {
  constexpr std::size_t most_floats = 4 << 20;
  std::size_t floats = 0;
  for (const Segment& segment : segments) {
    for (const Buffer buffer : segment.crossing) {
      const std::size_t rows = whole.capacity(whole.slots[buffer.slot].rows);
      floats = std::max(
          floats, std::clamp<std::size_t>(most_floats / buffer.width, 1, rows) * buffer.width);
    }
  }
  return floats;
}

}  // namespace

bool Part::uses(Buffer whole) const {
  const int slot = index_in(slots, whole.slot);
  return slot < std::ssize(slots) && end_of(whole) <= program.slots[slot].width;
}

Buffer Part::own(Buffer whole) const {
  return {index_in(slots, whole.slot), whole.offset, whole.width};
}

std::size_t Part::page_bytes(int whole_pool) const {
  return program.page_bytes(index_in(pools, whole_pool));
}

Plan divide(const Program& whole, std::span<const Side> op_sides) {
  std::array parts = {PartBuilder(whole, host), PartBuilder(whole, gpu)};
  std::array stages = {-1, -1};
  RouteBuilder route;
  RouteBuilder streaming_route;
  const auto placement = [&](std::size_t i) {
    return std::tuple(whole.ops[i].stage, op_sides[i], whole.ops[i].streamed);
  };

  for (std::size_t i = 0; i < whole.ops.size(); ++i) {
    Op op = whole.ops[i];
    const Side side = op_sides[i];
    if (i == 0 || placement(i) != placement(i - 1)) {
      route.begin_segment(op.stage, side, ++stages[side]);
      const Side streaming_side = op.streamed ? gpu : side;
      streaming_route.begin_segment(op.stage, streaming_side,
                                    op.streamed ? ++stages[gpu] : stages[side]);
    }
    const Operands operands(op);
    route.add(operands);
    streaming_route.add(operands);
    if (op.streamed) parts[gpu].add(op, stages[gpu]);
    parts[side].add(op, stages[side]);
  }

  const std::size_t floats = std::max(crossing_floats(whole, route.segments),
                                      crossing_floats(whole, streaming_route.segments));
  return {{parts[host].finish(), parts[gpu].finish()},
          std::move(route.segments),
          std::move(streaming_route.segments),
          floats};
}

}  // namespace carat::kernels::split
