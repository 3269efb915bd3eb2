// The few GPU kernels that only measuring needs. They are queued on cudaStreamPerThread.
#pragma once

#include <cstddef>

namespace carat::cli::trials {

enum class GpuUnit { f32, dp4a, mma_f16, mma_int8 };

/// In device memory.
struct GpuReport {
  double operations;  ///< that the last arithmetic did
  int sink;           ///< keeps results from being optimised away; all of them are zero
};

void queue_arithmetic(GpuUnit unit, int blocks, GpuReport* report);
void queue_read(const void* zeros, std::size_t bytes, int blocks, GpuReport* report);
void queue_narrowing(const float* floats, void* halves, std::size_t count);

}  // namespace carat::cli::trials
