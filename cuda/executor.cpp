#include "cuda/executor.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "cuda/geometry.h"

namespace carat::cuda {
namespace {

/// Enough for every draft length at once, or for a server's changing number of sequences.
constexpr std::size_t kept_plans = 48;

/// These tasks take 80 KB, which holds a whole decode step of E2B and leaves the L1 cache room for
/// the weights in flight.
constexpr int longest_segment = 320;

PersistentTask to_persistent(const Task& task) {
  PersistentTask persistent{static_cast<int>(task.index()), 0, {}};
  std::visit(
      [&](const auto& any) {
        static_assert(sizeof(any) <= sizeof(persistent.payload));
        std::memcpy(persistent.payload, &any, sizeof(any));
        persistent.blocks = any.blocks;
      },
      task);
  return persistent;
}

}  // namespace

void Executor::run(const Resources& resources, const BatchShape& shape, int index,
                   const Blas* blas) {
  Entry& entry = find_or_plan(resources, shape);
  Stage& stage = entry.stages[index - shape.entry];
  if (!tasks_uploaded_) upload_tasks(entry);
  // Capturing costs a few launches of the plan, so it waits for a shape that comes back. Before
  // CUDA 12.3 a graph cannot hold overlapping launches.
  const auto is_kernel = [](const auto& step) { return std::holds_alternative<Kernel>(step); };
  const bool replays = !stage.graph && stage.segments.empty() && !stage.plan.empty() &&
                       std::ranges::all_of(stage.plan, is_kernel) &&
                       (hardware_.family != Family::persistent || CUDART_VERSION >= 12030);
  if (replays && ++stage.uses > 1) stage.graph = capture(stream_, [&] { queue(stage, nullptr); });
  if (stage.graph) return check(cudaGraphLaunch(stage.graph.get(), stream_), "launching a graph");
  queue(stage, blas);
}

Executor::Entry& Executor::find_or_plan(const Resources& resources, const BatchShape& shape) {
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
    if (hardware_.family == Family::persistent)
      find_segments(entry.stages.back(), entry.persistent_tasks);
  }
  if (entries_.size() == kept_plans) entries_.pop_back();
  return entries_.emplace_front(std::move(entry));
}

void Executor::find_segments(Stage& stage, std::vector<PersistentTask>& tasks) const {
  const auto fits = [&](const PersistentRun& run, int shared_bytes) {
    const int list_bytes = (run.count + 1) * static_cast<int>(sizeof(PersistentTask));
    return run.count < longest_segment &&
           std::max(run.task_shared_bytes, shared_bytes) + list_bytes <= hardware_.shared_bytes;
  };
  for (std::size_t i = 0; i < stage.plan.size(); ++i) {
    const auto* kernel = std::get_if<Kernel>(&stage.plan[i]);
    if (kernel == nullptr || !kernel->latency_bound) continue;
    const int shared_bytes = round_up(kernel->shared_bytes, 16);
    PersistentSegment* last = stage.segments.empty() ? nullptr : &stage.segments.back();
    if (last == nullptr || last->first + last->run.count != i || !fits(last->run, shared_bytes)) {
      last = &stage.segments.emplace_back(
          PersistentSegment{i,
                            {workspace_.persistent_tasks + tasks.size(),
                             workspace_.persistent_counters + tasks.size(), 0, 0, 0}});
    }
    ++last->run.count;
    last->run.task_shared_bytes = std::max(last->run.task_shared_bytes, shared_bytes);
    tasks.push_back(to_persistent(kernel->task));
  }
}

void Executor::upload_tasks(Entry& entry) {
  if (const std::size_t count = entry.persistent_tasks.size(); count > 0) {
    copy_to_device(workspace_.persistent_tasks, entry.persistent_tasks.data(),
                   count * sizeof(PersistentTask), stream_);
    check(cudaMemsetAsync(workspace_.persistent_counters, 0, count * sizeof(TaskCounter), stream_),
          "clearing counters");
  }
  for (Stage& stage : entry.stages) {
    for (PersistentSegment& segment : stage.segments) segment.run.repeat = 1;
  }
  tasks_uploaded_ = true;
}

void Executor::queue(Stage& stage, const Blas* blas) {
  auto segment = stage.segments.begin();
  for (std::size_t i = 0; i < stage.plan.size();) {
    if (segment != stage.segments.end() && segment->first == i) {
      PersistentRun& run = segment++->run;
      if (launch_persistent(run, hardware_.multiprocessors, stream_)) {
        ++run.repeat;
        i += run.count;
        continue;
      }
    }
    if (const auto* kernel = std::get_if<Kernel>(&stage.plan[i])) {
      launch(kernel->task, {kernel->shared_bytes, hardware_.family, stream_, kernel->pieces});
    } else if (const auto* fetch = std::get_if<Fetch>(&stage.plan[i])) {
      weight_stream_->fetch(fetch->matrix, stream_);
    } else {
      blas->multiply(std::get<Gemm>(stage.plan[i]));
    }
    ++i;
  }
}

}  // namespace carat::cuda
