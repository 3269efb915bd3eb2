#include <array>
#include <utility>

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

template <std::size_t... index>
auto choose_kernel(Format format, Family family, std::index_sequence<index...> /*formats*/) {
  constexpr std::array choosers = {&kernel_for<static_cast<Format>(index)>...};
  return choosers[static_cast<std::size_t>(format)](family);
}

}  // namespace

void launch_task(const TiledMatMulTask& task, const Launch& launch) {
  const auto formats = std::make_index_sequence<kernels::format_count>();
  launch_kernel(choose_kernel(task.weights.format, launch.family, formats), task, launch,
                tiled_threads);
}

}  // namespace carat::cuda
