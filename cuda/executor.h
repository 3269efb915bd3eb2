// Runs plans with as few calls into the driver as the card allows.
#pragma once

#include <list>
#include <vector>

#include "cuda/planner.h"

namespace carat::cuda {

class Executor {
 public:
  Executor(const Hardware& hardware, const Workspace& workspace, cudaStream_t stream)
      : hardware_(hardware), workspace_(workspace), stream_(stream) {}

  /// Queues the plan for `shape`, which it makes first if it has not done so lately.
  void run(const Resources& resources, const Shape& shape, const Blas* blas);

 private:
  /// Entries of a plan, from `first` on, that one launch of the resident kernel covers.
  struct Stretch {
    std::size_t first;
    ResidentRun run;
  };

  struct Entry {
    Shape shape;
    const DeviceRow* staged_at;
    Plan plan;
    std::vector<ResidentTask> resident_tasks = {};
    std::vector<Stretch> stretches = {};
    Graph graph = {};
    int uses = 0;
  };

  Entry& find_or_plan(const Resources& resources, const Shape& shape);
  void find_stretches(Entry& entry) const;
  void queue(Entry& entry, const Blas* blas);
  Graph capture(Entry& entry);

  const Hardware& hardware_;
  const Workspace& workspace_;
  cudaStream_t stream_;
  std::list<Entry> entries_;  ///< the most recently used first
  /// Launches of the front entry's stretches since its tasks went to the device.
  unsigned repeats_ = 0;
};

}  // namespace carat::cuda
