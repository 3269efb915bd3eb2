// What the system tells of a process. Where it has no /proc, the answers are empty.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

namespace carat::cli {

/// The most bytes that a process was seen to have in memory.
struct MemoryPeaks {
  std::optional<std::size_t> resident;
  std::optional<std::size_t> anonymous;
  std::optional<std::size_t> mapped;  ///< pages of files, which the system can take back

  void observe(pid_t process);
};

/// The names of NVIDIA's libraries and devices that this process has mapped.
std::optional<std::vector<std::string>> mapped_gpu_libraries();

/// By the driver's count. Empty unless this thread has used the GPU, and it never starts CUDA.
std::optional<std::size_t> free_gpu_bytes();

}  // namespace carat::cli
