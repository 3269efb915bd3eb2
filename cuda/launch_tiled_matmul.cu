#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/tiled_matmul.cuh"

namespace carat::cuda {
namespace {

/// Two blocks on a multiprocessor hide each other's barriers. A third would make them spill.
template <Format format, bool tensor_cores>
__global__ __launch_bounds__(tiled_threads, 2)  //
    void tiled_matmul_kernel(const __grid_constant__ TiledMatMulTask task, int first_block) {
  auto block = LaunchedBlock<tensor_cores>::begin(first_block);
  run_tiled_matmul<format>(task, block);
}

template <Format format>
KernelOf<TiledMatMulTask> kernel_for(Family family) {
  if constexpr (Quantised<BlockOf<format>>) {
    return family == Family::dp4a ? tiled_matmul_kernel<format, false>
                                  : tiled_matmul_kernel<format, true>;
  } else {
    return nullptr;
  }
}

}  // namespace

void launch_task(const TiledMatMulTask& task, const Launch& launch) {
  if (task.operand.form == Form::bf16) return launch_wgmma(task, launch);
  const auto choose = [&]<Format format>() { return kernel_for<format>(launch.family); };
  launch_kernel(choose_for(task.weights.format, choose), task, launch, tiled_threads);
}

}  // namespace carat::cuda
