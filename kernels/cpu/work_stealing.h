// A work-stealing pool, by which threads share the work of a batch.
//
// Every thread walks the same list of phases. A phase is over when its units are done, not when
// all threads have arrived, so a thread that is slow or off its core holds up nothing but the units
// it has claimed. Each thread claims from a share of its own, which touches no other core's cache,
// and then from the others'. Units are numbered through the whole batch, so no counter is reset.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <vector>

namespace carat::kernels::cpu {

constexpr int divide_up(int value, int divisor) { return (value + divisor - 1) / divisor; }

/// Apart from others by two cache lines, since processors fetch them in pairs.
struct alignas(128) Counter : std::atomic<int> {};

struct WorkStealingPool {
  explicit WorkStealingPool(int threads) : claimed(threads) {}

  /// Must be called between batches.
  void reset();

  std::vector<Counter> claimed;  ///< of each thread's share
  Counter done{};
};

/// One thread's place in the list of phases.
class PoolThread {
 public:
  PoolThread(WorkStealingPool& pool, int thread) : pool_(pool), thread_(thread) {}

  int threads() const { return static_cast<int>(pool_.claimed.size()); }

  /// Calls `work(first, end)` for this thread's share of `units`, and returns once all are done.
  /// A thread may be many phases behind, so it may touch shared data only inside `work`.
  template <class Work>
  void parallel_ranges(int units, const Work& work) {
    const int start = end_;
    end_ += units;
    const auto border = [&](int thread) {
      return start + static_cast<int>(std::int64_t{units} * thread / threads());
    };
    for (int i = 0; i < threads(); ++i) {
      const int owner = (thread_ + i) % threads();
      const int end = border(owner + 1);
      Counter& claimed = pool_.claimed[owner];
      int finished = 0;
      for (int seen = claimed.load(std::memory_order_relaxed);;) {
        const int first = std::max(seen, border(owner));
        if (first >= end) break;
        // Long runs stream well; shrinking ones leave the rest of a slow core's share to others.
        const int next = first + std::max(1, (end - first) / 2);
        if (!claimed.compare_exchange_weak(seen, next, std::memory_order_relaxed)) continue;
        work(first - start, next - start);
        finished += next - first;
        seen = claimed.load(std::memory_order_relaxed);
      }
      if (report(finished)) return;
    }
    wait();
  }

  /// The same, with a call of `work(unit)` for each unit.
  template <class Work>
  void parallel_for(int units, const Work& work) {
    parallel_ranges(units, [&](int first, int end) {
      for (int unit = first; unit < end; ++unit) work(unit);
    });
  }

 private:
  /// Returns whether the phase is over.
  bool report(int units);
  void wait();

  WorkStealingPool& pool_;
  int thread_;
  int end_ = 0;
};

}  // namespace carat::kernels::cpu
