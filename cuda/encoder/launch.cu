#include "cuda/encoder/launch.h"

#include "cuda/encoder/attention.cuh"
#include "cuda/encoder/conformer.cuh"
#include "cuda/encoder/matmul.cuh"
#include "cuda/encoder/rows.cuh"
#include "cuda/runtime.h"

namespace carat::cuda::encoder {
namespace {

void check_launch() { check(cudaGetLastError(), "launching a kernel"); }

template <class Task>
void launch_rows(void (*kernel)(Task), const Task& task, int rows, cudaStream_t stream) {
  kernel<<<rows, row_threads, 0, stream>>>(task);
  check_launch();
}

template <int size>
void launch_attention(const AttentionTask& task, bool tensor_cores, cudaStream_t stream) {
  const int rows = round_up(task.queries.rows, block_queries);
  prepare_heads_kernel<size>
      <<<dim3(rows / prepare_warps, 3), 32 * prepare_warps, 0, stream>>>(task);
  const auto kernel = tensor_cores ? attention_kernel<size, true> : attention_kernel<size, false>;
  kernel<<<dim3(rows / block_queries, task.queries.width / size), attention_threads, 0, stream>>>(
      task);
  check_launch();
}

template <std::size_t... formats>
auto round_weights_kernel_of(Format format, std::index_sequence<formats...>) {
  return std::array{
      round_weights_kernel<static_cast<Format>(formats)>...}[static_cast<int>(format)];
}

template <bool tensor_cores>
auto matmul_kernel_of(Epilogue epilogue) {
  if (epilogue == Epilogue::silu) return matmul_kernel<tensor_cores, Epilogue::silu>;
  if (epilogue == Epilogue::add) return matmul_kernel<tensor_cores, Epilogue::add>;
  return matmul_kernel<tensor_cores, Epilogue::geglu>;
}

}  // namespace

void launch(const PatchifyTask& task, cudaStream_t stream) {
  launch_rows(patchify_kernel, task, task.output.rows, stream);
}

void launch(const RoundTask& task, cudaStream_t stream) {
  launch_rows(round_kernel, task, task.output.rows, stream);
}

void launch(const NormTask& task, cudaStream_t stream) {
  launch_rows(normalise_kernel, task, task.input.rows, stream);
}

void launch(const PositionsTask& task, cudaStream_t stream) {
  launch_rows(positions_kernel, task, task.output.rows, stream);
}

void launch(const PoolTask& task, cudaStream_t stream) {
  launch_rows(pool_kernel, task, task.output.rows, stream);
}

void launch(const SubsampleTask& task, cudaStream_t stream) {
  const dim3 blocks(task.output.rows, divide_up(task.output.width / task.channels, row_warps));
  subsample_kernel<<<blocks, row_threads, 0, stream>>>(task);
  check_launch();
}

void launch(const SinusoidsTask& task, cudaStream_t stream) {
  launch_rows(sinusoids_kernel, task, task.output.rows, stream);
}

void launch(const LocalAttentionTask& task, cudaStream_t stream) {
  const dim3 blocks(task.queries.rows, divide_up(task.queries.width / task.head_size, row_warps));
  local_attention_kernel<<<blocks, row_threads, 0, stream>>>(task);
  check_launch();
}

void launch(const ConvolutionTask& task, cudaStream_t stream) {
  launch_rows(convolution_kernel, task, task.output.rows, stream);
}

void launch(const RoundWeightsTask& task, cudaStream_t stream) {
  const auto kernel =
      round_weights_kernel_of(task.input.format, std::make_index_sequence<kernels::format_count>());
  kernel<<<task.input.rows, row_threads, 0, stream>>>(task, task.input.row_bytes());
  check_launch();
}

void launch(const MatMulTask& task, bool tensor_cores, cudaStream_t stream) {
  constexpr int shared_bytes = matmul_stages * sizeof(MatMulStage);
  const auto kernel =
      tensor_cores ? matmul_kernel_of<true>(task.epilogue) : matmul_kernel_of<false>(task.epilogue);
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes),
        "reserving shared memory");
  const dim3 blocks(divide_up(task.weights.rows, matmul_side),
                    divide_up(task.input.rows, matmul_side));
  kernel<<<blocks, matmul_threads, shared_bytes, stream>>>(task);
  check_launch();
}

void launch(const AttentionTask& task, bool tensor_cores, cudaStream_t stream) {
  static_assert(kernels::encoder::head_sizes == std::array{64, 72});
  task.head_size == 64 ? launch_attention<64>(task, tensor_cores, stream)
                       : launch_attention<72>(task, tensor_cores, stream);
}

}  // namespace carat::cuda::encoder
