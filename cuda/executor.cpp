#include "cuda/executor.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "cuda/geometry.h"
#include "cuda/tune.h"

namespace carat::cuda {
namespace {

/// Enough for every draft length at once, or for a server's changing number of streams.
constexpr std::size_t kept_plans = 32;

/// 80 KB, which holds a whole step of E2B and leaves the L1 cache room for the weights in flight.
constexpr int longest_stretch = 320;

ResidentTask to_resident(const Task& task) {
  ResidentTask resident{static_cast<int>(task.index()), 0, 0, 0, 0, 0, {}};
  std::visit(
      [&](const auto& any) {
        static_assert(sizeof(any) <= sizeof(resident.payload));
        std::memcpy(resident.payload, &any, sizeof(any));
        resident.blocks = any.blocks;
      },
      task);
  return resident;
}

/// Says which weights the blocks may prefetch while they wait: as many as stay in L2 until used.
void plan_prefetches(std::span<ResidentTask> tasks, const Hardware& hardware) {
  const int room = hardware.l2_bytes / 100 * tune("L2_PERCENT", 50);
  std::vector<std::size_t> bytes(tasks.size());
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    if (tasks[i].kind != 0) continue;
    ProductTask product;
    std::memcpy(&product, tasks[i].payload, sizeof(product));
    bytes[i] = product.weights.strips * strip_bytes(product.weights);
    tasks[i].shares = std::min(product.round_stride, product.weights.strips) / product.round_strips;
    tasks[i].share_stride = static_cast<int>(product.round_strips * strip_bytes(product.weights));
    tasks[i].share_bytes = std::min(tasks[i].share_stride, room / std::max(1, tasks[i].shares) / 128 * 128);
  }
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    std::size_t last = i;
    for (std::size_t before = bytes[i]; last + 1 < tasks.size() && before <= static_cast<std::size_t>(room);) before += bytes[++last];
    tasks[i].horizon = static_cast<int>(last);
  }
}

}  // namespace

void Executor::run(const Resources& resources, const Shape& shape, const Blas* blas) {
  Entry& entry = find_or_plan(resources, shape);
  // Capturing costs a few launches of the plan, so it waits for a shape that comes back.
  const bool replays = hardware_.family != Family::resident && shape.rows < blas_rows;
  if (replays && !entry.graph && ++entry.uses > 1) entry.graph = capture(entry);
  if (entry.graph) return check(cudaGraphLaunch(entry.graph.get(), stream_), "launching a graph");
  queue(entry, blas);
}

Executor::Entry& Executor::find_or_plan(const Resources& resources, const Shape& shape) {
  const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return entry.shape == shape && entry.staged_at == resources.staging.rows();
  });
  if (found != entries_.end() && found == entries_.begin()) return *found;
  repeats_ = 0;
  if (found != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, found);
  } else {
    entries_.push_front({shape, resources.staging.rows(), make_plan(resources, shape)});
    if (hardware_.family == Family::resident) find_stretches(entries_.front());
    if (entries_.size() > kept_plans) entries_.pop_back();
  }
  return entries_.front();
}

void Executor::find_stretches(Entry& entry) const {
  const auto fits = [&](const ResidentRun& run, int shared_bytes) {
    const int list_bytes = (run.count + 2) * static_cast<int>(sizeof(ResidentTask));
    return run.count < longest_stretch &&
           std::max(run.task_shared_bytes, shared_bytes) + list_bytes <= hardware_.shared_bytes;
  };
  for (std::size_t i = 0; i < entry.plan.size(); ++i) {
    const auto* kernel = std::get_if<Kernel>(&entry.plan[i]);
    if (kernel == nullptr || !kernel->brief) continue;
    const int shared_bytes = (kernel->shared_bytes + 15) / 16 * 16;
    Stretch* last = entry.stretches.empty() ? nullptr : &entry.stretches.back();
    if (last == nullptr || last->first + last->run.count != i || !fits(last->run, shared_bytes)) {
      const std::size_t place = entry.resident_tasks.size();
      last = &entry.stretches.emplace_back(Stretch{
          i, {workspace_.resident_tasks + place, workspace_.resident_counters + place, 0, 0, 0, tune("PIECE", 8192)}});
    }
    ++last->run.count;
    last->run.task_shared_bytes = std::max(last->run.task_shared_bytes, shared_bytes);
    entry.resident_tasks.push_back(to_resident(kernel->task));
  }
  for (const Stretch& stretch : entry.stretches) {
    plan_prefetches(std::span(entry.resident_tasks).subspan(stretch.run.tasks - workspace_.resident_tasks, stretch.run.count), hardware_);
  }
}

void Executor::queue(Entry& entry, const Blas* blas) {
  // Should a launch fail, the counters are left uneven and must be reset.
  const unsigned repeat = std::exchange(repeats_, 0) + 1;
  if (const std::size_t count = entry.resident_tasks.size(); repeat == 1 && count > 0) {
    copy_to_device(workspace_.resident_tasks, entry.resident_tasks.data(),
                   count * sizeof(ResidentTask), stream_);
    check(cudaMemsetAsync(workspace_.resident_counters, 0, count * sizeof(TaskCounter), stream_),
          "clearing counters");
  }

  bool all_resident = true;
  auto stretch = entry.stretches.begin();
  for (std::size_t i = 0; i < entry.plan.size();) {
    if (stretch != entry.stretches.end() && stretch->first == i) {
      ResidentRun run = stretch++->run;
      run.repeat = repeat;
      if (launch_resident(run, hardware_.multiprocessors, stream_)) {
        i += run.count;
        continue;
      }
      all_resident = false;
    }
    if (const auto* kernel = std::get_if<Kernel>(&entry.plan[i])) {
      launch(kernel->task, kernel->shared_bytes, hardware_.family, stream_);
    } else {
      blas->multiply(std::get<Gemm>(entry.plan[i]));
    }
    ++i;
  }
  if (all_resident) repeats_ = repeat;
}

Graph Executor::capture(Entry& entry) {
  const auto end_capture = [&] {
    cudaGraph_t graph = nullptr;
    cudaStreamEndCapture(stream_, &graph);
    return Owned<cudaGraph_t, cudaGraphDestroy>(graph);
  };
  check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal), "capturing a graph");
  try {
    queue(entry, nullptr);
  } catch (...) {
    end_capture();
    throw;
  }
  cudaGraphExec_t graph = nullptr;
  check(cudaGraphInstantiate(&graph, end_capture().get()), "building a graph");
  return Graph(graph);
}

}  // namespace carat::cuda
