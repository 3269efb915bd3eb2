#include <array>
#include <utility>

#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/matmul.cuh"

namespace carat::cuda {
namespace {

using MatMulKernel = void (*)(MatMulTask);

template <Format format, int tokens, bool tensor_cores>
__global__ __launch_bounds__(block_threads,
                             1) void matmul_kernel(const __grid_constant__ MatMulTask task) {
  auto block = LaunchedBlock<tensor_cores>::begin();
  run_matmul<format, tokens>(task, block);
}

template <Format format>
MatMulKernel kernel_for(int block_rows, Family family) {
  if constexpr (!Quantised<BlockOf<format>>) {
    return matmul_kernel<format, 8, false>;
  } else if (family == Family::dp4a) {
    return block_rows <= 8 ? matmul_kernel<format, 8, false> : matmul_kernel<format, 16, false>;
  } else {
    return block_rows <= 8    ? matmul_kernel<format, 8, true>
           : block_rows == 16 ? matmul_kernel<format, 16, true>
                              : matmul_kernel<format, 32, true>;
  }
}

template <std::size_t... index>
MatMulKernel choose_kernel(const MatMulTask& task, Family family, std::index_sequence<index...>) {
  constexpr std::array choosers = {&kernel_for<static_cast<Format>(index)>...};
  return choosers[static_cast<std::size_t>(task.weights.format)](task.block_rows, family);
}

}  // namespace

void launch_task(const MatMulTask& task, int shared_bytes, Family family, cudaStream_t stream) {
  launch_kernel(choose_kernel(task, family, std::make_index_sequence<kernels::format_count>()),
                task, shared_bytes, family, stream);
}

}  // namespace carat::cuda
