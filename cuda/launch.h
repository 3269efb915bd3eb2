// The functions with which the host launches kernels.
#pragma once

#include <cuda_runtime_api.h>

#include <variant>

#include "cuda/hardware.h"
#include "cuda/tasks.h"

namespace carat::cuda {

using Task =
    std::variant<MatMulTask, AttentionTask, CombineTask, PrepareTask, StoreTask, GatherTask,
                 CosSinTask, NormAddTask, RouteTask, MixTask, PartialTopKTask, SelectTask,
                 DequantiseTask, EpilogueTask, TiledMatMulTask, PrefillAttentionTask>;

struct Launch {
  int shared_bytes;
  Family family;
  cudaStream_t stream;
  int pieces = 1;  ///< the launches among which the task's blocks are divided
};

/// Runs one task as a kernel of its own.
void launch(const Task& task, const Launch& launch);

/// Writes the time at which the stream's earlier work is complete.
void launch_timestamp(Timestamp* time, cudaStream_t stream);

/// A task as the persistent kernel reads it.
struct PersistentTask {
  int blocks;
  std::int16_t kind;  ///< the index in Task
  /// Tasks that run side by side share a counter. A task waits for the counter before its own.
  std::int16_t counter;
  int awaited_blocks;  ///< how many that one counts in a launch
  /// The block of the grid that runs the task's block 0. The others follow, and wrap around.
  int grid_offset;
  alignas(16) std::byte payload[240];
};

/// Each count of finished blocks has a cache line of its own.
struct alignas(128) TaskCounter {
  unsigned finished;
};

/// Consecutive tasks for one launch of the persistent kernel, which keeps them in shared memory.
struct PersistentRun {
  const PersistentTask* tasks;
  TaskCounter* counters;
  int count;
  int task_shared_bytes;  ///< the most that any of them needs
  /// Counts this launch and the earlier ones since the counters were zero.
  unsigned repeat;
  Timestamp* ends = nullptr;  ///< if present, receives the time at which each task is complete
};

/// Returns the highest compute capability that the kernels were compiled for, such as 90.
int newest_built_capability();

/// Lets the persistent kernel have that much shared memory. Returns false if the build lacks the
/// kernel, and throws Error if the build has no code for the card at all.
bool prepare_persistent(int shared_bytes);

/// Returns false if the GPU, being shared, cannot hold a block on each multiprocessor at once.
bool launch_persistent(const PersistentRun& run, int multiprocessors, cudaStream_t stream);

/// Rearranges file rows on the device into the tiles of `to`. They are `strips` strips, from
/// `first` on, of a stack of matrices with `matrix_strips` each. A matrix lands from `first_strip`
/// on in its own copy of `to`, and `gap` strips are left free after every two.
struct Repack {
  const std::byte* rows;
  std::size_t row_bytes;
  int first;
  int strips;
  int matrix_strips;
  Tiles to;
  int first_strip;
  int gap;
  bool for_dp4a;
};

void launch_repack(const Repack& repack, cudaStream_t stream);

/// Writes a matrix whose file rows are on the device out as f16.
void launch_widen(const kernels::Matrix& from, std::byte* to, cudaStream_t stream);

}  // namespace carat::cuda
