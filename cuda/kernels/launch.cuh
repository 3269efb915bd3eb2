// Runs a task as a kernel of its own.
#pragma once

#include "cuda/kernels/primitives.cuh"
#include "cuda/launch.h"
#include "cuda/runtime.h"

namespace carat::cuda {

/// What a task's `run` gets: which of its blocks to be, shared memory, and a way to wait for the
/// previous task. Before `wait` it may read only weights and the batch's description.
template <bool with_tensor_cores>
struct LaunchedBlock {
  static constexpr bool tensor_cores = with_tensor_cores;
  int index;
  std::byte* shared;

  __device__ static LaunchedBlock begin() {
    extern __shared__ __align__(16) std::byte dynamic_shared[];
    release_next_kernel();
    return {static_cast<int>(blockIdx.x), dynamic_shared};
  }
  __device__ void wait() const { await_previous_kernel(); }
};

template <class AnyTask>
void launch_kernel(void (*kernel)(AnyTask), const AnyTask& task, int shared_bytes, Family family,
                   cudaStream_t stream) {
  if (shared_bytes > 48 << 10) {
    // The card's own limit, since the attribute is shared with every other model in the process.
    int limit = 0;
    cudaDeviceGetAttribute(&limit, cudaDevAttrMaxSharedMemoryPerBlockOptin, 0);
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, limit),
          "reserving shared memory");
  }
  cudaLaunchAttribute overlap{};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{dim3(task.blocks),
                                  dim3(block_threads),
                                  static_cast<std::size_t>(shared_bytes),
                                  stream,
                                  &overlap,
                                  family == Family::persistent ? 1U : 0U};
  check(cudaLaunchKernelEx(&config, kernel, task), "launching a kernel");
}

// These two have files of their own, so that they compile side by side.
void launch_task(const MatMulTask& task, int shared_bytes, Family family, cudaStream_t stream);
void launch_task(const AttentionTask& task, int shared_bytes, Family family, cudaStream_t stream);

}  // namespace carat::cuda
