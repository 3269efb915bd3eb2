// The persistent kernel runs a whole decode step: a block on each multiprocessor walks the list of
// tasks. Tasks synchronise through counters, which costs a third of what a launch does. A block
// with no part in a task walks on, and fetches the weights of its next task meanwhile.
#include "cuda/kernels/attention.cuh"
#include "cuda/kernels/combine.cuh"
#include "cuda/kernels/inputs.cuh"
#include "cuda/kernels/matmul.cuh"
#include "cuda/kernels/moe.cuh"
#include "cuda/kernels/top_k.cuh"
#include "cuda/launch.h"
#include "cuda/runtime.h"

namespace carat::cuda {
namespace {

#if __CUDA_ARCH__ >= 900
struct PersistentBlock {
  static constexpr bool tensor_cores = true;
  int index;
  std::byte* shared;
  const PersistentRun& list;
  const PersistentTask& task;

  __device__ void wait() const {
    // The last warp may still be publishing the previous task; the first have the most to set up.
    if (thread() == block_threads - 64 && task.counter > 0) {
      const unsigned target = list.repeat * task.awaited_blocks;
      const unsigned* const finished = &list.counters[task.counter - 1].finished;
      while (relaxed_load(finished) != target) {
      }
      acquire_fence();
    }
    __syncthreads();
  }
};

/// A lambda this large would not be inlined, and would spill.
struct Multiplier {
  const MatMulTask& task;
  PersistentBlock& block;

  template <Format format>
  __device__ __forceinline__ void operator()(FormatConstant<format> /*format*/) const {
    run_matmul<format, kernels::max_exact_rows>(task, block);
  }
};

__device__ __forceinline__ void run(const MatMulTask& task, PersistentBlock& block) {
  with_format(task.weights.format, Multiplier{task, block});
}

template <class AnyTask>
__device__ const AnyTask* get_if(const PersistentTask& task) {
  constexpr int kind = Task(AnyTask{}).index();
  return task.kind == kind ? reinterpret_cast<const AnyTask*>(task.payload) : nullptr;
}

template <class... Tasks>
__device__ __forceinline__ void run_one_of(PersistentBlock& block) {
  const PersistentTask& task = block.task;
  (... || (get_if<Tasks>(task) != nullptr && (run(*get_if<Tasks>(task), block), true)));
}
#endif

__global__ __launch_bounds__(block_threads, 1) void persistent_kernel(
    [[maybe_unused]] const __grid_constant__ PersistentRun list) {
#if __CUDA_ARCH__ >= 900
  extern __shared__ __align__(16) std::byte shared[];
  auto* const tasks = reinterpret_cast<PersistentTask*>(shared + list.task_shared_bytes);
  const int vectors = list.count * sizeof(PersistentTask) / sizeof(uint4);
#pragma unroll 4
  for (int i = thread(); i < vectors; i += block_threads)
    reinterpret_cast<uint4*>(tasks)[i] = __ldg(reinterpret_cast<const uint4*>(list.tasks) + i);
  __syncthreads();

  for (const PersistentTask* task = tasks; task != tasks + list.count; ++task) {
    PersistentBlock block{static_cast<int>(blockIdx.x) - task->grid_offset, shared, list, *task};
    if (block.index < 0) block.index += gridDim.x;
    if (block.index >= task->blocks) continue;
    do {
      run_one_of<MatMulTask, AttentionTask, CombineTask, PrepareTask, StoreTask, GatherTask,
                 CosSinTask, NormAddTask, RouteTask, MixTask, PartialTopKTask, SelectTask>(block);
      __syncthreads();
      block.index += gridDim.x;
    } while (task->blocks > block.index);
    if (thread() != block_threads - 1) continue;
    release_increment(&list.counters[task->counter].finished);
    if (list.ends != nullptr) atomicMax(list.ends + (task - tasks), now());
  }
#endif
}

}  // namespace

bool prepare_persistent(int shared_bytes) {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, persistent_kernel), "looking for this GPU's kernels");
  if (attributes.ptxVersion < 90) return false;
  check(cudaFuncSetAttribute(persistent_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             shared_bytes),
        "reserving shared memory");
  return true;
}

bool launch_persistent(const PersistentRun& run, int multiprocessors, cudaStream_t stream) {
  // A cooperative launch starts all blocks together or fails, so no block can wait for ever.
  cudaLaunchAttribute together{};
  together.id = cudaLaunchAttributeCooperative;
  together.val.cooperative = 1;
  const cudaLaunchConfig_t config{dim3(multiprocessors),
                                  dim3(block_threads),
                                  run.task_shared_bytes + run.count * sizeof(PersistentTask),
                                  stream,
                                  &together,
                                  1};
  const cudaError_t status = cudaLaunchKernelEx(&config, persistent_kernel, run);
  if (status == cudaErrorCooperativeLaunchTooLarge) {
    cudaGetLastError();
    return false;
  }
  check(status, "launching the persistent kernel");
  return true;
}

}  // namespace carat::cuda
