#include "engine/host_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <limits>
#include <string>

namespace carat {
namespace {

constexpr std::size_t unlimited = std::numeric_limits<std::size_t>::max();

std::size_t page_size() { return sysconf(_SC_PAGESIZE); }

std::size_t read_limit(const std::filesystem::path& file) {
  std::size_t bytes = 0;
  return std::ifstream(file) >> bytes ? bytes : unlimited;  // the file may be absent, or say "max"
}

std::size_t control_group_limit() {
  const std::filesystem::path root = "/sys/fs/cgroup";
  std::size_t limit =
      std::min(read_limit(root / "memory.max"), read_limit(root / "memory/memory.limit_in_bytes"));
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    if (!line.starts_with("0::/")) continue;
    for (std::filesystem::path group = line.substr(4); group.has_relative_path();
         group = group.parent_path()) {
      limit = std::min(limit, read_limit(root / group / "memory.max"));
    }
  }
  return limit;
}

/// Advice only ever changes speed, so callers may ignore a refusal.
bool advise(std::span<const std::byte> mapped, int advice) {
  const std::size_t lead = reinterpret_cast<std::uintptr_t>(mapped.data()) % page_size();
  return madvise(const_cast<std::byte*>(mapped.data()) - lead, mapped.size() + lead, advice) == 0;
}

}  // namespace

std::size_t host_memory_bytes() {
  return std::min(page_size() * sysconf(_SC_PHYS_PAGES), control_group_limit());
}

void read_ahead(std::span<const std::byte> mapped) {
#ifdef MADV_POPULATE_READ
  // Also fills the page tables, which spares the first token its faults. Linux has it from 5.14.
  if (advise(mapped, MADV_POPULATE_READ)) return;
#endif
  advise(mapped, MADV_WILLNEED);
}

void release(std::span<const std::byte> mapped) { advise(mapped, MADV_DONTNEED); }

void expect_random_reads(std::span<const std::byte> mapped) { advise(mapped, MADV_RANDOM); }

}  // namespace carat
