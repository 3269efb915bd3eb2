#include "cuda/kernels/attention.cuh"
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/prefill_attention.cuh"

namespace carat::cuda {
namespace {

template <bool tensor_cores, Format format>
__global__ __launch_bounds__(block_threads, 1)  //
    void attention_kernel(const __grid_constant__ AttentionTask task, int first_block) {
  auto block = LaunchedBlock<tensor_cores>::begin(first_block);
  run<format>(task, block);
}

template <bool tensor_cores, Format format, int head_size>
__global__ __launch_bounds__(prefill_attention_threads, 1)  //
    void prefill_attention_kernel(const __grid_constant__ PrefillAttentionTask task,
                                  int first_block) {
  auto block = LaunchedBlock<tensor_cores>::begin(first_block);
  run_prefill_attention<format, head_size>(task, block);
}

template <bool tensor_cores>
KernelOf<AttentionTask> kernel_for(const AttentionTask& task) {
  return task.cache.format == Format::f16 ? attention_kernel<tensor_cores, Format::f16>
                                          : attention_kernel<tensor_cores, Format::q8_0>;
}

template <bool tensor_cores>
KernelOf<PrefillAttentionTask> kernel_for(const PrefillAttentionTask& task) {
  const bool is_narrow = task.cache.head_size == 256;
  if (task.cache.format == Format::f16) {
    return is_narrow ? prefill_attention_kernel<tensor_cores, Format::f16, 256>
                     : prefill_attention_kernel<tensor_cores, Format::f16, 512>;
  }
  return is_narrow ? prefill_attention_kernel<tensor_cores, Format::q8_0, 256>
                   : prefill_attention_kernel<tensor_cores, Format::q8_0, 512>;
}

template <class AnyTask>
void launch_attention(const AnyTask& task, const Launch& launch, int threads) {
  launch_kernel(launch.family == Family::dp4a ? kernel_for<false>(task) : kernel_for<true>(task),
                task, launch, threads);
}

}  // namespace

void launch_task(const AttentionTask& task, const Launch& launch) {
  launch_attention(task, launch, block_threads);
}

void launch_task(const PrefillAttentionTask& task, const Launch& launch) {
  if (task.uses_wgmma) return launch_wgmma(task, launch);
  launch_attention(task, launch, prefill_attention_threads);
}

}  // namespace carat::cuda
