#include "cuda/kernels/attention.cuh"
#include "cuda/kernels/launch.cuh"

namespace carat::cuda {
namespace {

template <bool tensor_cores, int query_tiles>
__global__ __launch_bounds__(block_threads,
                             1) void attention_kernel(const __grid_constant__ AttentionTask task) {
  auto block = LaunchedBlock<tensor_cores>::begin();
  run<query_tiles>(task, block);
}

}  // namespace

void launch_task(const AttentionTask& task, int shared_bytes, Family family, cudaStream_t stream) {
  const auto kernel = family == Family::dp4a  ? attention_kernel<false, 1>
                      : task.query_tiles == 1 ? attention_kernel<true, 1>
                      : task.query_tiles == 2 ? attention_kernel<true, 2>
                      : task.query_tiles == 4 ? attention_kernel<true, 4>
                                              : attention_kernel<true, 8>;
  launch_kernel(kernel, task, shared_bytes, family, stream);
}

}  // namespace carat::cuda
