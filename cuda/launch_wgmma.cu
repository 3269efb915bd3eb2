// Only sm_90a has wgmma, so this file has an architecture of its own. In a build that is not for
// Hopper its kernels are empty, and nothing launches them.
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/wgmma_attention.cuh"
#include "cuda/kernels/wgmma_matmul.cuh"

namespace carat::cuda {
namespace {

template <Format format>
__global__ __launch_bounds__(2 * tiled_threads, 1) void wgmma_matmul_kernel(
    [[maybe_unused]] const __grid_constant__ TiledMatMulTask task,
    [[maybe_unused]] int first_block) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  auto block = LaunchedBlock<true>::begin(first_block);
  run_wgmma_matmul<format>(task, block);
#endif
}

template <int head_size>
__global__ __launch_bounds__(prefill_attention_threads, 1) void wgmma_attention_kernel(
    [[maybe_unused]] const __grid_constant__ PrefillAttentionTask task,
    [[maybe_unused]] int first_block) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  auto block = LaunchedBlock<true>::begin(first_block);
  run_query_tiles<WgmmaAttention<head_size>>(task, block);
#endif
}

template <Format format>
KernelOf<TiledMatMulTask> matmul_kernel_for() {
  if constexpr (Quantised<BlockOf<format>>) {
    return wgmma_matmul_kernel<format>;
  } else {
    return nullptr;
  }
}

}  // namespace

void launch_wgmma(const TiledMatMulTask& task, const Launch& launch) {
  const auto choose = [&]<Format format>() { return matmul_kernel_for<format>(); };
  launch_kernel(choose_for(task.weights.format, choose), task, launch,
                task.warpgroups * tiled_threads);
}

void launch_wgmma(const PrefillAttentionTask& task, const Launch& launch) {
  launch_kernel(
      task.cache.head_size == 256 ? wgmma_attention_kernel<256> : wgmma_attention_kernel<512>, task,
      launch, prefill_attention_threads);
}

}  // namespace carat::cuda
