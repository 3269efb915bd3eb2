#include "kernels/cpu/topology.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <limits>
#include <set>
#include <string>

namespace carat::kernels::cpu {
namespace {

using Path = std::filesystem::path;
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

/// A group is bound by the quota of every group above it.
double tightest_quota(Path folder, const Path& group) {
  double quota = read_quota(folder);
  for (const Path& name : group.relative_path())
    quota = std::min(quota, read_quota(folder /= name));
  return quota;
}

double cgroup_quota(const Path& root) {
  double quota = unlimited;
  std::ifstream file(root / "proc/self/cgroup");
  // A line is "number:controllers:group". Version 1 mounts each list of controllers by its name.
  for (std::string number, controllers, group; std::getline(file, number, ':') &&
                                               std::getline(file, controllers, ':') &&
                                               std::getline(file, group);) {
    quota = std::min(quota, tightest_quota(root / "sys/fs/cgroup" / controllers, group));
  }
  return quota;
}

}  // namespace

int default_threads(std::span<const int> processors, const Path& root) {
  const auto cores = static_cast<double>(count_cores(processors, root));
  return std::max(1, static_cast<int>(std::min(cores, std::ceil(cgroup_quota(root)))));
}

}  // namespace carat::kernels::cpu
