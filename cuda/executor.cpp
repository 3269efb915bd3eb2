#include "cuda/executor.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "cuda/geometry.h"

namespace carat::cuda {
namespace {

/// Enough for every draft length at once, or for a server's changing number of streams.
constexpr std::size_t kept_plans = 48;

/// 80 KB, which holds a whole step of E2B and leaves the L1 cache room for the weights in flight.
constexpr int longest_stretch = 320;

ResidentTask to_resident(const Task& task) {
  ResidentTask resident{static_cast<int>(task.index()), 0, {}};
  std::visit(
      [&](const auto& any) {
        static_assert(sizeof(any) <= sizeof(resident.payload));
        std::memcpy(resident.payload, &any, sizeof(any));
        resident.blocks = any.blocks;
      },
      task);
  return resident;
}

}  // namespace

void Executor::run(const Resources& resources, const Shape& shape, int index, const Blas* blas) {
  Entry& entry = find_or_plan(resources, shape);
  Stage& stage = entry.stages[index - shape.entry];
  if (!tasks_uploaded_) upload_tasks(entry);
  // Capturing costs a few launches of the plan, so it waits for a shape that comes back. Before
  // CUDA 12.3 a graph cannot hold overlapping launches.
  const bool replays = stage.stretches.empty() && !stage.plan.empty() && shape.rows < blas_rows &&
                       (hardware_.family != Family::resident || CUDART_VERSION >= 12030);
  if (replays && !stage.graph && ++stage.uses > 1)
    stage.graph = capture(stream_, [&] { queue(stage, nullptr); });
  if (stage.graph) return check(cudaGraphLaunch(stage.graph.get(), stream_), "launching a graph");
  queue(stage, blas);
}

Executor::Entry& Executor::find_or_plan(const Resources& resources, const Shape& shape) {
  const auto found = std::find_if(entries_.begin(), entries_.end(), [&](const Entry& entry) {
    return entry.shape == shape && entry.staged_at == resources.staging.rows();
  });
  if (found != entries_.end() && found == entries_.begin()) return *found;
  tasks_uploaded_ = false;
  if (found != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, found);
    return entries_.front();
  }
  Entry entry{shape, resources.staging.rows()};
  for (int index = shape.entry; index < resources.program.end_of_pass(shape.entry); ++index) {
    entry.stages.push_back({make_plan(resources, shape, index)});
    if (hardware_.family == Family::resident)
      find_stretches(entry.stages.back(), entry.resident_tasks);
  }
  if (entries_.size() == kept_plans) entries_.pop_back();
  return entries_.emplace_front(std::move(entry));
}

void Executor::find_stretches(Stage& stage, std::vector<ResidentTask>& tasks) const {
  const auto fits = [&](const ResidentRun& run, int shared_bytes) {
    const int list_bytes = (run.count + 1) * static_cast<int>(sizeof(ResidentTask));
    return run.count < longest_stretch &&
           std::max(run.task_shared_bytes, shared_bytes) + list_bytes <= hardware_.shared_bytes;
  };
  for (std::size_t i = 0; i < stage.plan.size(); ++i) {
    const auto* kernel = std::get_if<Kernel>(&stage.plan[i]);
    if (kernel == nullptr || !kernel->brief) continue;
    const int shared_bytes = round_up(kernel->shared_bytes, 16);
    PersistentSegment* last = stage.stretches.empty() ? nullptr : &stage.stretches.back();
    if (last == nullptr || last->first + last->run.count != i || !fits(last->run, shared_bytes)) {
      last = &stage.stretches.emplace_back(
          PersistentSegment{i,
                            {workspace_.resident_tasks + tasks.size(),
                             workspace_.resident_counters + tasks.size(), 0, 0, 0}});
    }
    ++last->run.count;
    last->run.task_shared_bytes = std::max(last->run.task_shared_bytes, shared_bytes);
    tasks.push_back(to_resident(kernel->task));
  }
}

void Executor::upload_tasks(Entry& entry) {
  if (const std::size_t count = entry.resident_tasks.size(); count > 0) {
    copy_to_device(workspace_.resident_tasks, entry.resident_tasks.data(),
                   count * sizeof(ResidentTask), stream_);
    check(cudaMemsetAsync(workspace_.resident_counters, 0, count * sizeof(TaskCounter), stream_),
          "clearing counters");
  }
  for (Stage& stage : entry.stages) {
    for (PersistentSegment& stretch : stage.stretches) stretch.run.repeat = 1;
  }
  tasks_uploaded_ = true;
}

void Executor::queue(Stage& stage, const Blas* blas) {
  auto stretch = stage.stretches.begin();
  for (std::size_t i = 0; i < stage.plan.size();) {
    if (stretch != stage.stretches.end() && stretch->first == i) {
      ResidentRun& run = stretch++->run;
      if (launch_resident(run, hardware_.multiprocessors, stream_)) {
        ++run.repeat;
        i += run.count;
        continue;
      }
    }
    if (const auto* kernel = std::get_if<Kernel>(&stage.plan[i])) {
      launch(kernel->task, kernel->shared_bytes, hardware_.family, stream_);
    } else {
      blas->multiply(std::get<Gemm>(stage.plan[i]));
    }
    ++i;
  }
}

}  // namespace carat::cuda
