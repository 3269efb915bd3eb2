#include "kernels/cpu/system.h"

#include <fmt/format.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <numeric>
#include <system_error>
#include <thread>

#include "carat/error.h"

namespace carat::kernels::cpu {
namespace {

#ifdef MAP_NORESERVE
constexpr int no_reserve = MAP_NORESERVE;
#else
constexpr int no_reserve = 0;
#endif

/// Advice changes only speed, so a refusal is of no concern.
void advise(std::span<const std::byte> bytes, int advice) {
  const std::size_t lead = reinterpret_cast<std::uintptr_t>(bytes.data()) % sysconf(_SC_PAGESIZE);
  posix_madvise(const_cast<std::byte*>(bytes.data()) - lead, bytes.size() + lead, advice);
}

}  // namespace

LazyMemory::LazyMemory(std::size_t bytes) {
  if (bytes == 0) return;
  void* data =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | no_reserve, -1, 0);
  if (data == MAP_FAILED) {
    throw Error(fmt::format("cannot reserve {} MiB of memory: {}", (bytes >> 20) + 1,
                            std::generic_category().message(errno)));
  }
  data_ = {static_cast<std::byte*>(data), Unmap{bytes}};
}

void LazyMemory::Unmap::operator()(std::byte* data) const { munmap(data, bytes); }

void read_soon(std::span<const std::byte> bytes) { advise(bytes, POSIX_MADV_WILLNEED); }

void read_no_more_than_touched(std::span<const std::byte> bytes) {
  advise(bytes, POSIX_MADV_RANDOM);
}

std::vector<int> allowed_processors() {
  std::vector<int> processors;
#ifdef __linux__
  if (cpu_set_t set; sched_getaffinity(0, sizeof set, &set) == 0) {
    for (int processor = 0; processor < CPU_SETSIZE; ++processor) {
      if (CPU_ISSET(processor, &set)) processors.push_back(processor);
    }
    return processors;
  }
#endif
  processors.resize(std::max(1U, std::thread::hardware_concurrency()));
  std::iota(processors.begin(), processors.end(), 0);
  return processors;
}

}  // namespace carat::kernels::cpu
