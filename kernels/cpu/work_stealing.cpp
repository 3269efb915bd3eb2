#include "kernels/cpu/work_stealing.h"

#include <chrono>
#include <thread>

namespace carat::kernels::cpu {
namespace {

using Clock = std::chrono::steady_clock;

/// Longer than the last unit of a decoding phase takes.
constexpr std::chrono::microseconds spin_time{20};
/// After this the thread we wait for has lost its core, and sleeping lets it have ours.
constexpr std::chrono::microseconds yield_time{300};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

void WorkStealingPool::reset() {
  for (Counter& counter : claimed) counter.store(0, std::memory_order_relaxed);
  done.store(0, std::memory_order_relaxed);
}

bool PoolThread::report(int units) {
  if (units == 0) return pool_.done.load() >= end_;
  if (pool_.done.fetch_add(units) + units < end_) return false;
  pool_.done.notify_all();
  return true;
}

void PoolThread::wait() {
  const auto start = Clock::now();
  for (int done = pool_.done.load(); done < end_; done = pool_.done.load()) {
    const auto waited = Clock::now() - start;
    if (waited < spin_time) {
      relax();
    } else if (waited < yield_time) {
      std::this_thread::yield();
    } else {
      pool_.done.wait(done);
    }
  }
}

}  // namespace carat::kernels::cpu
