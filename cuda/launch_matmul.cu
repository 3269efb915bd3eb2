#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/matmul.cuh"

namespace carat::cuda {
namespace {

template <Format format, int tokens, bool tensor_cores>
__global__ __launch_bounds__(block_threads, 1)  //
    void matmul_kernel(const __grid_constant__ MatMulTask task, int first_block) {
  auto block = LaunchedBlock<tensor_cores>::begin(first_block);
  run_matmul<format, tokens>(task, block);
}

template <Format format>
KernelOf<MatMulTask> kernel_for(int block_rows, Family family) {
  if constexpr (!Quantised<BlockOf<format>>) {
    return matmul_kernel<format, 8, false>;
  } else if (family == Family::dp4a) {
    return matmul_kernel<format, 8, false>;
  } else {
    return block_rows <= 8 ? matmul_kernel<format, 8, true> : matmul_kernel<format, 16, true>;
  }
}

}  // namespace

void launch_task(const MatMulTask& task, const Launch& launch) {
  const auto choose = [&]<Format format>() {
    return kernel_for<format>(task.block_rows, launch.family);
  };
  launch_kernel(choose_for(task.weights.format, choose), task, launch);
}

}  // namespace carat::cuda
