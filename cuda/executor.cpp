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
  PersistentTask persistent{};
  persistent.kind = static_cast<std::int16_t>(task.index());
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
  const bool replays = !stage.graph && stage.segments.empty() && !stage.plan.steps.empty() &&
                       std::ranges::all_of(stage.plan.steps, is_kernel) &&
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
    Stage& stage = entry.stages.back();
    if (times_ops_) {
      const std::size_t bytes = sizeof(Timestamp) * (stage.plan.steps.size() + 1);
      stage.timestamps = allocate_device(bytes, "timestamps");
      check(cudaMemsetAsync(stage.timestamps.get(), 0, bytes, stream_), "clearing timestamps");
    }
    if (hardware_.family == Family::persistent) find_segments(stage, entry.persistent_tasks);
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
  int counted_blocks = 0;  // by the latest counter
  int next_block = 0;
  for (std::size_t i = 0; i < stage.plan.steps.size(); ++i) {
    const auto* kernel = std::get_if<Kernel>(&stage.plan.steps[i]);
    if (kernel == nullptr || !kernel->latency_bound) continue;
    const int shared_bytes = round_up(kernel->shared_bytes, 16);
    PersistentSegment* last = stage.segments.empty() ? nullptr : &stage.segments.back();
    if (last == nullptr || last->first + last->run.count != i || !fits(last->run, shared_bytes)) {
      last = &stage.segments.emplace_back(PersistentSegment{
          i,
          {workspace_.persistent_tasks + tasks.size(),
           workspace_.persistent_counters + tasks.size(), 0, 0, 0, stage.time_after(i + 1)}});
    }
    PersistentTask task = to_persistent(kernel->task);
    if (last->run.count == 0) {
      counted_blocks = 0;
    } else if (kernel->runs_beside_previous) {
      task.counter = tasks.back().counter;
      task.awaited_blocks = tasks.back().awaited_blocks;
    } else {
      task.counter = static_cast<std::int16_t>(tasks.back().counter + 1);
      task.awaited_blocks = std::exchange(counted_blocks, 0);
    }
    // Tasks take blocks round-robin, which gives a block the most time to prefetch its weights.
    const int blocks = std::min(task.blocks, hardware_.multiprocessors);
    task.grid_offset = std::exchange(next_block, (next_block + blocks) % hardware_.multiprocessors);
    counted_blocks += blocks;
    tasks.push_back(task);
    ++last->run.count;
    last->run.task_shared_bytes = std::max(last->run.task_shared_bytes, shared_bytes);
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
  if (times_ops_) launch_timestamp(stage.time_after(0), stream_);
  auto segment = stage.segments.begin();
  for (std::size_t i = 0; i < stage.plan.steps.size();) {
    if (segment != stage.segments.end() && segment->first == i) {
      PersistentRun& run = segment++->run;
      if (launch_persistent(run, hardware_.multiprocessors, stream_)) {
        ++run.repeat;
        i += run.count;
        continue;
      }
    }
    if (const auto* kernel = std::get_if<Kernel>(&stage.plan.steps[i])) {
      launch(kernel->task, {kernel->shared_bytes, hardware_.family, stream_, kernel->pieces});
    } else if (const auto* fetch = std::get_if<Fetch>(&stage.plan.steps[i])) {
      weight_stream_->fetch(fetch->matrix, stream_);
    } else {
      blas->multiply(std::get<Gemm>(stage.plan.steps[i]));
    }
    ++i;
    if (times_ops_ && std::ranges::binary_search(stage.plan.op_ends, i))
      launch_timestamp(stage.time_after(i), stream_);
  }
}

std::vector<double> Executor::op_seconds(int index) const {
  const Stage& stage = entries_.front().stages[index - entries_.front().shape.entry];
  std::vector<Timestamp> times(stage.plan.steps.size() + 1);
  check(cudaMemcpyAsync(times.data(), stage.timestamps.get(), sizeof(Timestamp) * times.size(),
                        cudaMemcpyDeviceToHost, stream_),
        "reading timestamps");
  synchronise(stream_);
  std::vector<double> seconds;
  Timestamp start = times.front();
  for (const std::size_t end : stage.plan.op_ends) {
    const Timestamp finish = std::max(start, times[end]);
    seconds.push_back(1e-9 * static_cast<double>(finish - std::exchange(start, finish)));
  }
  return seconds;
}

}  // namespace carat::cuda
