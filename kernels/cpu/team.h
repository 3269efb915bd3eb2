// How threads share the work of a batch.
//
// Every thread walks the same list of phases. A phase is over when its units are done, not when
// all threads have arrived, so a thread that is slow or off its core holds up nothing but the units
// it has claimed. Units are numbered through the whole batch, which lets two counters serve it all.
#pragma once

#include <algorithm>
#include <atomic>

namespace carat::kernels::cpu {

struct TeamProgress {
  // Apart by two cache lines, since processors fetch them in pairs.
  alignas(128) std::atomic<int> claimed = 0;
  alignas(128) std::atomic<int> done = 0;
};

/// One thread's place in the list of phases.
class TeamMember {
 public:
  TeamMember(TeamProgress& progress, int threads) : progress_(progress), threads_(threads) {}

  int threads() const { return threads_; }

  /// Calls `work(first, end)` for this thread's share of `units`, and returns once all are done.
  /// A thread may be many phases behind, so it may touch shared data only inside `work`.
  template <class Work>
  void share(int units, const Work& work) {
    const int start = end_;
    end_ += units;
    int finished = 0;
    int first = progress_.claimed.load(std::memory_order_relaxed);
    while (first < end_) {
      // Long runs stream well; shrinking ones let cores of half the speed finish with the rest.
      const int count = std::max(1, (end_ - first) / (2 * threads_));
      if (!progress_.claimed.compare_exchange_weak(first, first + count, std::memory_order_relaxed))
        continue;
      work(first - start, first - start + count);
      finished += count;
      first = progress_.claimed.load(std::memory_order_relaxed);
    }
    finish(finished);
  }

  /// The same, with a call of `work(unit)` for each.
  template <class Work>
  void share_each(int units, const Work& work) {
    share(units, [&](int first, int end) {
      for (int unit = first; unit < end; ++unit) work(unit);
    });
  }

 private:
  void finish(int units);

  TeamProgress& progress_;
  int threads_;
  int end_ = 0;
};

}  // namespace carat::kernels::cpu
