// One kernel for a whole step: a block on each multiprocessor walks the list of tasks. Tasks meet
// at counters, which costs a third of what a launch does. A block with no part in a task walks on,
// and fetches the weights of its next one meanwhile.
#include "cuda/device/attention.cuh"
#include "cuda/device/combine.cuh"
#include "cuda/device/inputs.cuh"
#include "cuda/device/product.cuh"
#include "cuda/device/select.cuh"
#include "cuda/launch.h"
#include "cuda/runtime.h"

namespace carat::cuda {
namespace {

#if __CUDA_ARCH__ >= 900
struct ResidentBlock {
  static constexpr bool tensor_cores = true;
  int index;
  std::byte* shared;
  const unsigned* counter;  ///< null once there is nothing to wait for
  unsigned target;

  __device__ void wait() {
    if (counter == nullptr) return;
    if (thread() == 0) {
      while (acquire_load(counter) != target) {
      }
    }
    __syncthreads();
    counter = nullptr;
  }
};

template <class AnyTask>
__device__ const AnyTask* get_if(const ResidentTask& task) {
  constexpr int kind = Task(AnyTask{}).index();
  return task.kind == kind ? reinterpret_cast<const AnyTask*>(task.payload) : nullptr;
}

template <class... Tasks>
__device__ __forceinline__ void run_one_of(const ResidentTask& task, ResidentBlock& block) {
  (... || (get_if<Tasks>(task) != nullptr && (run(*get_if<Tasks>(task), block), true)));
}
#endif

__global__ __launch_bounds__(block_threads, 1) void resident_kernel(
    [[maybe_unused]] const __grid_constant__ ResidentRun list) {
#if __CUDA_ARCH__ >= 900
  extern __shared__ __align__(16) std::byte shared[];
  auto* const tasks = reinterpret_cast<ResidentTask*>(shared + list.task_shared_bytes);
  const int vectors = list.count * sizeof(ResidentTask) / sizeof(uint4);
#pragma unroll 4
  for (int i = thread(); i < vectors; i += block_threads) {
    reinterpret_cast<uint4*>(tasks)[i] = reinterpret_cast<const uint4*>(list.tasks)[i];
  }
  __syncthreads();

  const int grid = gridDim.x;
  for (int i = 0; i < list.count; ++i) {
    const ResidentTask& task = tasks[i];
    // Products fill the grid from the bottom and all else from the top, so that a block tends to
    // be idle, and early, just before it is needed.
    const ProductTask* product = get_if<ProductTask>(task);
    const int first = product != nullptr ? blockIdx.x : grid - 1 - blockIdx.x;
    if (product != nullptr) prefetch_share(product->next_weights, first);
    if (first >= task.blocks) continue;

    ResidentBlock block{first, shared, nullptr, 0};
    if (i > 0) {
      block.counter = &list.counters[i - 1].finished;
      block.target = list.repeat * min(tasks[i - 1].blocks, grid);
    }
    for (; task.blocks > block.index; block.index += grid) {
      run_one_of<ProductTask, AttendTask, CombineTask, PrepareTask, StoreTask, GatherTask,
                 TurnsTask, BlendTask, SelectTask>(task, block);
      __syncthreads();
    }
    if (thread() == 0) release_increment(&list.counters[i].finished);
  }
#endif
}

}  // namespace

bool launch_resident(const ResidentRun& run, int multiprocessors, cudaStream_t stream) {
  int limit = 0;
  cudaDeviceGetAttribute(&limit, cudaDevAttrMaxSharedMemoryPerBlockOptin, 0);
  check(cudaFuncSetAttribute(resident_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, limit),
        "reserving shared memory");
  // A cooperative launch starts all blocks together or fails, so no block can wait for ever.
  cudaLaunchAttribute together{};
  together.id = cudaLaunchAttributeCooperative;
  together.val.cooperative = 1;
  const cudaLaunchConfig_t config{dim3(multiprocessors), dim3(block_threads),
                                  run.task_shared_bytes + run.count * sizeof(ResidentTask), stream,
                                  &together, 1};
  const cudaError_t status = cudaLaunchKernelEx(&config, resident_kernel, run);
  if (status == cudaErrorCooperativeLaunchTooLarge) {
    cudaGetLastError();
    return false;
  }
  check(status, "launching the resident kernel");
  return true;
}

}  // namespace carat::cuda
