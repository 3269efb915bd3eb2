#include "kernels/cpu/system.h"

#include <fmt/format.h>
#include <omp.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#if defined(__linux__) && defined(__aarch64__)
#include <sys/auxv.h>
#endif

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <limits>
#include <numeric>
#include <system_error>
#include <thread>

#include <cmath>
#include <set>
#include <string>
#include "carat/error.h"

namespace carat::kernels::cpu {
namespace {

#ifdef MAP_NORESERVE
constexpr int no_reserve = MAP_NORESERVE;
#else
constexpr int no_reserve = 0;
#endif

std::uintptr_t address(const std::byte* byte) { return reinterpret_cast<std::uintptr_t>(byte); }
std::size_t page_size() { return sysconf(_SC_PAGESIZE); }

/// Moves the start back to that of its page; the system rounds the end up by itself.
std::span<std::byte> whole_pages(std::span<const std::byte> bytes) {
  const std::size_t lead = address(bytes.data()) % page_size();
  return {const_cast<std::byte*>(bytes.data()) - lead, bytes.size() + lead};
}

/// Advice changes only speed, so a refusal is of no concern.
void advise(std::span<const std::byte> bytes, int advice) {
  const std::span pages = whole_pages(bytes);
  posix_madvise(pages.data(), pages.size(), advice);
}

using Path = std::filesystem::path;

/// Returns the folders of the process's control groups and of all above them, whose limits bind it.
std::vector<Path> cgroup_folders(const Path& root) {
  std::vector<Path> folders = {root / "sys/fs/cgroup", root / "sys/fs/cgroup/memory"};
  std::ifstream file(root / "proc/self/cgroup");
  // A line is "number:controllers:group". Version 1 mounts each list of controllers by its name.
  for (std::string number, controllers, group; std::getline(file, number, ':') &&
                                               std::getline(file, controllers, ':') &&
                                               std::getline(file, group);) {
    folders.push_back(root / "sys/fs/cgroup" / controllers);
    for (const Path& name : Path(group).relative_path()) folders.push_back(folders.back() / name);
  }
  return folders;
}

std::atomic<int> forks = 0;

std::vector<int> all_processors() {
  std::vector<int> processors(std::max(1U, std::thread::hardware_concurrency()));
  std::iota(processors.begin(), processors.end(), 0);
  return processors;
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

void read_now(std::span<const std::byte> bytes) {
#ifdef MADV_POPULATE_READ
  // Also fills the page tables, which spares the first token its faults. Linux has it from 5.14.
  const std::span pages = whole_pages(bytes);
  if (madvise(pages.data(), pages.size(), MADV_POPULATE_READ) == 0) return;
#endif
  read_soon(bytes);
}

void unmap(std::span<const std::byte> bytes) {
  const std::span pages = whole_pages(bytes);
  madvise(pages.data(), pages.size(), MADV_DONTNEED);  // glibc's posix_madvise ignores this advice
}

std::size_t memory_bytes(const Path& root) {
  std::size_t bytes = page_size() * sysconf(_SC_PHYS_PAGES);
  for (const Path& group : cgroup_folders(root)) {
    // Past memory.high a process is throttled until it shrinks. A file may be absent, or say "max".
    for (const char* name : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
      if (std::size_t limit = 0; std::ifstream(group / name) >> limit)
        bytes = std::min(bytes, limit);
    }
  }
  return bytes;
}

/// GCC's OpenMP would wait in the child for threads that were not copied. So they end before the
/// fork, and both processes start new ones when they next compute.
void prepare_for_forks() {
  [[maybe_unused]] static const int status =
      pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, [] { ++forks; });
}

int fork_depth() { return forks; }

void read_no_more_than_touched(std::span<const std::byte> bytes) {
  advise(bytes, POSIX_MADV_RANDOM);
}

bool has_arm_dot_product() {
#if defined(__linux__) && defined(__aarch64__)
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#elif defined(__ARM_FEATURE_DOTPROD)  // as on every Mac
  return true;
#else
  return false;
#endif
}

#ifdef __linux__

void unmap_around(std::span<const std::byte> bytes, std::span<const std::byte> view) {
  // A fault maps no more than one page table covers.
  const std::uintptr_t reach = page_size() / sizeof(void*) * page_size();
  const std::uintptr_t first =
      std::max(address(bytes.data()) / reach * reach, address(view.data()));
  const std::uintptr_t end =
      std::min((address(&bytes.back()) / reach + 1) * reach, address(view.data()) + view.size());
  unmap(view.subspan(first - address(view.data()), end - first));
}

std::vector<int> allowed_processors() {
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof set, &set) != 0) return all_processors();
  std::vector<int> processors;
  for (int processor = 0; processor < CPU_SETSIZE; ++processor) {
    if (CPU_ISSET(processor, &set)) processors.push_back(processor);
  }
  return processors;
}

#else

void unmap_around(std::span<const std::byte> /*bytes*/, std::span<const std::byte> /*view*/) {}
std::vector<int> allowed_processors() { return all_processors(); }

#endif

namespace {

constexpr double unlimited = std::numeric_limits<double>::infinity();

/// Two threads of a core share its vector units and its path to memory, so the second adds nothing.
/// Efficiency cores do count: work is shared out as threads become free.
std::size_t count_cores(std::span<const int> processors, const Path& root) {
  std::set<std::string> cores;
  for (const int processor : processors) {
    std::ifstream file(
        root /
        fmt::format("sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", processor));
    std::string siblings;
    cores.insert(file >> siblings ? siblings : std::to_string(processor));
  }
  return cores.size();
}

/// In processors. No limit is written "max" in version 2 of cgroups and -1 in version 1.
double read_quota(const Path& group) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : unlimited;
}

}  // namespace

int default_threads(std::span<const int> processors, const Path& root) {
  auto cores = static_cast<double>(count_cores(processors, root));
  for (const Path& group : cgroup_folders(root))
    cores = std::min(cores, std::ceil(read_quota(group)));
  return std::max(1, static_cast<int>(cores));
}

}  // namespace carat::kernels::cpu
