// Runs a task as a kernel of its own.
#pragma once

#include <algorithm>
#include <array>
#include <utility>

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

  __device__ static LaunchedBlock begin(int first_block) {
    extern __shared__ __align__(16) std::byte dynamic_shared[];
    release_next_kernel();
    return {first_block + static_cast<int>(blockIdx.x), dynamic_shared};
  }
  __device__ void wait() const { await_previous_kernel(); }
};

/// A kernel takes its task, and the index of the first block of this launch.
template <class AnyTask>
using KernelOf = void (*)(AnyTask, int);

template <class AnyTask>
void launch_kernel(KernelOf<AnyTask> kernel, const AnyTask& task, const Launch& launch,
                   int threads = block_threads) {
  if (launch.shared_bytes > 48 << 10) {
    // The card's own limit, since the attribute is shared with every other model in the process.
    int limit = 0;
    cudaDeviceGetAttribute(&limit, cudaDevAttrMaxSharedMemoryPerBlockOptin, 0);
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, limit),
          "reserving shared memory");
  }
  cudaLaunchAttribute overlap{};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const int piece_blocks = divide_up(task.blocks, launch.pieces);
  for (int first = 0; first < task.blocks; first += piece_blocks) {
    const cudaLaunchConfig_t config{dim3(std::min(piece_blocks, task.blocks - first)),
                                    dim3(threads),
                                    static_cast<std::size_t>(launch.shared_bytes),
                                    launch.stream,
                                    &overlap,
                                    launch.family == Family::persistent ? 1U : 0U};
    check(cudaLaunchKernelEx(&config, kernel, task, first), "launching a kernel");
  }
}

/// Returns `choose.operator()<format>()`, which picks one of the kernels compiled for that format.
template <class Choose>
auto choose_for(Format format, Choose choose) {
  return [&]<std::size_t... index>(std::index_sequence<index...>) {
    return std::array{choose.template operator()<static_cast<Format>(index)>()...};
  }
  (std::make_index_sequence<kernels::format_count>())[static_cast<std::size_t>(format)];
}

// These have files of their own, so that they compile side by side.
void launch_task(const MatMulTask& task, const Launch& launch);
void launch_task(const TiledMatMulTask& task, const Launch& launch);
void launch_task(const AttentionTask& task, const Launch& launch);
void launch_task(const PrefillAttentionTask& task, const Launch& launch);
void launch_wgmma(const TiledMatMulTask& task, const Launch& launch);
void launch_wgmma(const PrefillAttentionTask& task, const Launch& launch);

}  // namespace carat::cuda
