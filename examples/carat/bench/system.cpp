#include "examples/carat/bench/system.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <set>
#include <sstream>

namespace carat::cli {

void MemoryPeaks::observe(pid_t process) {
  std::map<std::string, std::size_t> bytes;
  std::ifstream status(fmt::format("/proc/{}/status", process));
  for (std::string line; std::getline(status, line);) {
    std::string key;
    std::size_t kibibytes = 0;
    if (std::istringstream(line) >> key >> kibibytes) bytes[key] = kibibytes << 10;
  }
  const auto raise = [&](std::optional<std::size_t>& peak, const char* key, std::size_t more = 0) {
    if (bytes.contains(key)) peak = std::max(peak.value_or(0), bytes[key] + more);
  };
  raise(resident, "VmRSS:");
  raise(resident, "VmHWM:");
  raise(anonymous, "RssAnon:");
  raise(mapped, "RssFile:", bytes["RssShmem:"]);  // a file may lie in a tmpfs
}

std::optional<std::vector<std::string>> mapped_gpu_libraries() {
  std::ifstream maps("/proc/self/maps");
  if (!maps) return {};
  std::set<std::string> names;
  for (std::string line; std::getline(maps, line);) {
    const std::string name = line.substr(line.rfind('/') + 1);
    for (const char* start : {"libcuda", "libcublas", "libnvidia", "libnvrtc"}) {
      if (name.starts_with(start)) names.insert(name);
    }
    if (const auto at = line.find(" /dev/nvidia"); at != std::string::npos)
      names.insert(line.substr(at + 1));
  }
  return std::vector(names.begin(), names.end());
}

std::optional<std::size_t> free_gpu_bytes() {
  void* const driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (driver == nullptr) return {};
  using MemGetInfo = int (*)(std::size_t*, std::size_t*);
  const auto ask = reinterpret_cast<MemGetInfo>(dlsym(driver, "cuMemGetInfo_v2"));
  std::size_t free = 0;
  std::size_t total = 0;
  const bool answered = ask != nullptr && ask(&free, &total) == 0;
  dlclose(driver);
  return answered ? std::optional(free) : std::nullopt;
}

}  // namespace carat::cli
