#include <array>
#include <utility>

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

template <std::size_t... index>
KernelOf<MatMulTask> choose_kernel(const MatMulTask& task, Family family,
                                   std::index_sequence<index...>) {
  constexpr std::array choosers = {&kernel_for<static_cast<Format>(index)>...};
  return choosers[static_cast<std::size_t>(task.weights.format)](task.block_rows, family);
}

}  // namespace

void launch_task(const MatMulTask& task, const Launch& launch) {
  const auto formats = std::make_index_sequence<kernels::format_count>();
  launch_kernel(choose_kernel(task, launch.family, formats), task, launch);
}

}  // namespace carat::cuda
