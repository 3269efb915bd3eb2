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

void TeamProgress::reset() {
  for (Counter& counter : claimed) counter.store(0, std::memory_order_relaxed);
  done.store(0, std::memory_order_relaxed);
}

bool TeamMember::report(int units) {
  if (units == 0) return progress_.done.load() >= end_;
  if (progress_.done.fetch_add(units) + units < end_) return false;
  progress_.done.notify_all();
  return true;
}

void TeamMember::wait() {
  const auto start = Clock::now();
  for (int done = progress_.done.load(); done < end_; done = progress_.done.load()) {
    const auto waited = Clock::now() - start;
    if (waited < spin_time) {
      relax();
    } else if (waited < yield_time) {
      std::this_thread::yield();
    } else {
      progress_.done.wait(done);
    }
  }
}

}  // namespace carat::kernels::cpu
