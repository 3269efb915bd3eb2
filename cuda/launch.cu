#include "cuda/kernels/around_blas.cuh"
#include "cuda/kernels/cache.cuh"
#include "cuda/kernels/combine.cuh"
#include "cuda/kernels/inputs.cuh"
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/moe.cuh"
#include "cuda/kernels/prepare.cuh"
#include "cuda/kernels/top_k.cuh"

namespace carat::cuda {
namespace {

template <class AnyTask>
__global__ __launch_bounds__(block_threads) void task_kernel(const __grid_constant__ AnyTask task,
                                                             int first_block) {
  auto block = LaunchedBlock<false>::begin(first_block);
  run(task, block);
}

/// A warp for each tile.
__global__ __launch_bounds__(block_threads) void repack_kernel(const __grid_constant__ Repack job) {
  const int chunks = chunk_count(job.to.columns);
  const int strip = (blockIdx.x * block_warps + warp()) / chunks;
  const int chunk = (blockIdx.x * block_warps + warp()) % chunks;
  if (strip >= job.strips) return;
  const int within = (job.first + strip) % job.matrix_strips;
  const int place = (job.first + strip) / job.matrix_strips * job.to.strips + job.first_strip +
                    within + within / 2 * job.gap;
  with_format(job.to.format, [&](auto constant) {
    constexpr Format format = decltype(constant)::value;
    auto& tile = strip_tiles<format>(job.to, place)[chunk];
    tile.pack({job.rows + (strip * strip_rows + fragment_row()) * job.row_bytes, job.row_bytes,
               chunk * tile_columns, job.to.columns, job.for_dp4a && Quantised<BlockOf<format>>});
  });
}

/// A block for each row.
__global__ __launch_bounds__(block_threads) void widen_kernel(kernels::Matrix from,
                                                              std::size_t row_bytes, __half* to) {
  with_format(from.format, [&](auto constant) {
    const FileRow<decltype(constant)::value> row{from.data + blockIdx.x * row_bytes};
    for (int column = thread(); column < from.columns; column += block_threads)
      to[blockIdx.x * from.columns + column] = __float2half(row.weight(column));
  });
}

__global__ void timestamp_kernel(Timestamp* time) { *time = now(); }

}  // namespace

template <class AnyTask>
void launch_task(const AnyTask& task, const Launch& launch) {
  launch_kernel<AnyTask>(task_kernel<AnyTask>, task, launch);
}

void launch(const Task& task, const Launch& launch) {
  std::visit([&](const auto& any) { launch_task(any, launch); }, task);
}

void launch_timestamp(Timestamp* time, cudaStream_t stream) {
  timestamp_kernel<<<1, 1, 0, stream>>>(time);
  check(cudaGetLastError(), "taking the time");
}

int newest_built_capability() { return std::max({__CUDA_ARCH_LIST__}) / 10; }

void launch_repack(const Repack& repack, cudaStream_t stream) {
  const int tiles = repack.strips * chunk_count(repack.to.columns);
  repack_kernel<<<divide_up(tiles, block_warps), block_threads, 0, stream>>>(repack);
  check(cudaGetLastError(), "repacking weights");
}

void launch_widen(const kernels::Matrix& from, std::byte* to, cudaStream_t stream) {
  widen_kernel<<<from.rows, block_threads, 0, stream>>>(from, from.row_bytes(),
                                                        reinterpret_cast<__half*>(to));
  check(cudaGetLastError(), "widening weights");
}

}  // namespace carat::cuda
