#include "kernels/split/plan.h"

#include <algorithm>
#include <utility>

#include "carat/error.h"
#include "kernels/split/operands.h"

namespace carat::kernels::split {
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

/// Collects one side's steps, and renumbers what they refer to.
class PartBuilder {
 public:
  explicit PartBuilder(const Program& whole) : whole_(whole), part_{whole, {}, {}, {}} {
    Program& program = part_.program;
    program.ops.clear();
    program.slots.clear();
    program.ropes.clear();
    program.pools.clear();
    program.caches.clear();
    program.entries.clear();
  }

  void add(Op step, int stage) {
    const Operands operands(step);
    for (Buffer* buffer : operands.read) renumber(*buffer);
    for (Buffer* buffer : operands.written) renumber(*buffer);
    if (auto* attend = std::get_if<PagedAttention>(&step.kind)) renumber(*attend);
    part_.multiplied.insert(part_.multiplied.end(), operands.multiplied.begin(),
                            operands.multiplied.end());
    if (std::exchange(pass_, step.stage) != step.stage) part_.program.entries.push_back(stage);
    step.stage = stage;
    part_.program.ops.push_back(std::move(step));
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

  void renumber(PagedAttention& attend) {
    if (!attend.store && index_in(caches_, attend.cache) == std::ssize(caches_))
      throw Error("a step attends to a cache that is filled on another device");
    attend.cache = adopt(whole_.caches, attend.cache, part_.program.caches, caches_);
    attend.rope = adopt(whole_.ropes, attend.rope, part_.program.ropes, ropes_);
  }

  const Program& whole_;
  Part part_;
  int pass_ = -1;  ///< of the last step
  std::vector<int> caches_;
  std::vector<int> ropes_;
};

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
  Plan plan;
  std::array builders = {PartBuilder(whole), PartBuilder(whole)};
  std::array<int, sides.size()> stages = {};
  std::array<Columns, sides.size()> stale;  // last written on the other side, and not yet copied
  Columns crossing;

  for (std::size_t i = 0; i < whole.ops.size(); ++i) {
    const Side side = op_sides[i];
    Op step = whole.ops[i];
    const bool begins_pass = plan.turns.empty() || plan.turns.back().pass != step.stage;
    if (begins_pass) stale = {};
    if (begins_pass || plan.turns.back().side != side) {
      plan.turns.push_back({step.stage, side, stages[side]++, {}});
      crossing = {};
    }
    const Operands operands(step);
    for (const Buffer* buffer : operands.read) {
      for (const Buffer missing : stale[side].remove(*buffer)) crossing.add(missing);
    }
    for (const Buffer* buffer : operands.written) {
      stale[side].remove(*buffer);
      stale[other(side)].add(*buffer);
    }
    plan.turns.back().crossing = crossing.ranges();
    builders[side].add(std::move(step), plan.turns.back().stage);
  }

  for (const Side side : sides) plan.parts[side] = builders[side].finish();
  for (const Turn& turn : plan.turns) {
    for (const Buffer buffer : turn.crossing) {
      const std::size_t rows = whole.capacity(whole.slots[buffer.slot].rows);
      plan.crossing_floats = std::max(plan.crossing_floats, rows * buffer.width);
    }
  }
  return plan;
}

}  // namespace carat::kernels::split
