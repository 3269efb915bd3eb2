#pragma once

#include <filesystem>
#include <span>

namespace carat::kernels::cpu {

/// One thread for each physical core among `processors`, within the process's cgroup CPU quota.
/// `root` holds Linux's sys and proc folders; without them every processor counts as a core.
int default_threads(std::span<const int> processors, const std::filesystem::path& root = "/");

}  // namespace carat::kernels::cpu
