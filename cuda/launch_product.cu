#include "cuda/device/launch.cuh"
#include "cuda/device/product.cuh"

namespace carat::cuda {
namespace {

template <bool tensor_cores>
__global__ __launch_bounds__(block_threads, 1) void product_kernel(
    const __grid_constant__ ProductTask task) {
  auto block = LaunchedBlock<tensor_cores>::begin();
  run(task, block);
}

}  // namespace

void launch_task(const ProductTask& task, int shared_bytes, Family family, cudaStream_t stream) {
  launch_kernel(family == Family::dp4a ? product_kernel<false> : product_kernel<true>, task,
                shared_bytes, family, stream);
}

}  // namespace carat::cuda
