// Runs plans with as few calls into the driver as the card allows: as one persistent kernel, as a
// CUDA graph, or launch by launch.
#pragma once

#include <list>
#include <memory>
#include <vector>

#include "cuda/planner.h"

namespace carat::cuda {

class Executor {
 public:
  /// `weight_stream` is null unless the program has streamed ops.
  Executor(const Hardware& hardware, const Workspace& workspace,
           std::unique_ptr<WeightStream> weight_stream, cudaStream_t stream, bool times_ops)
      : hardware_(hardware),
        workspace_(workspace),
        weight_stream_(std::move(weight_stream)),
        stream_(stream),
        times_ops_(times_ops) {}

  /// Queues stage `index` of the plan for `shape`, made first unless it was used lately.
  void run(const Resources& resources, const BatchShape& shape, int index, const Blas* blas);

  /// Waits for the stage that was queued last, and returns how long each of its ops took. It needs
  /// `times_ops`.
  std::vector<double> op_seconds(int index) const;

 private:
  /// The steps of a plan, from `first` on, that one launch of the persistent kernel covers.
  struct PersistentSegment {
    std::size_t first;
    PersistentRun run;
  };

  struct Stage {
    Plan plan;
    std::vector<PersistentSegment> segments = {};
    CudaGraph graph = {};
    int uses = 0;
    DeviceMemory timestamps = {};  ///< if ops are timed: of its start, and of each step's end

    Timestamp* time_after(std::size_t steps) const {
      return timestamps ? reinterpret_cast<Timestamp*>(timestamps.get()) + steps : nullptr;
    }
  };

  struct Entry {
    BatchShape shape;
    const DeviceRow* staged_at;
    std::vector<Stage> stages = {};
    std::vector<PersistentTask> persistent_tasks = {};
  };

  Entry& find_or_plan(const Resources& resources, const BatchShape& shape);
  void find_segments(Stage& stage, std::vector<PersistentTask>& tasks) const;
  void upload_tasks(Entry& entry);
  void queue(Stage& stage, const Blas* blas);

  const Hardware& hardware_;
  const Workspace& workspace_;
  std::unique_ptr<WeightStream> weight_stream_;
  cudaStream_t stream_;
  bool times_ops_;
  std::list<Entry> entries_;  ///< the most recently used first
  /// Whether the GPU has the front entry's tasks, and counters that agree with its segments.
  bool tasks_uploaded_ = false;
};

}  // namespace carat::cuda
