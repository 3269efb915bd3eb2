// Where a drafter and a vision encoder run. The model's own speed comes first.
#include <algorithm>

#include "engine/memory/placement.h"

namespace carat {
namespace {

bool is_all_on_gpu(const ModelInfo& info) {
  return info.gpu_layers == info.layers && info.cpu_expert_layers == 0;
}

/// Returns whether the companion has joined the model on the GPU.
bool join_on_gpu(const Weights& weights, const LoadOptions& options, const Companion& companion,
                 Placement& placement, MemoryPlan& taken) {
  if (!is_all_on_gpu(placement.info)) return false;
  try {
    Machine left = placement.machine;
    const std::size_t bytes = companion.bytes_on(Device::cuda, left);
    std::size_t& room = left.gpu.value().bytes;
    if (bytes >= room) return false;
    room -= bytes;
    Placement shared = fit(weights, options, left);
    const int least_context = std::min(placement.info.context, ample_context);
    if (!is_all_on_gpu(shared.info) || shared.info.context < least_context) return false;
    const bool is_slower = shared.graph.batch < placement.graph.batch ||
                           shared.geometry.pins < placement.geometry.pins;
    if (is_slower && companion.name.empty()) return false;
    placement = std::move(shared);
    taken.*companion.part = bytes;
    return true;
  } catch (const Error&) {
    return false;  // one of the two does not fit
  }
}

}  // namespace

Placement fit(const Weights& weights, const LoadOptions& options, const Machine& machine,
              std::span<const Companion> companions) {
  Placement placement = fit(weights, options, machine);
  MemoryPlan on_gpu;
  MemoryPlan on_host;
  for (const Companion& companion : companions) {
    if (join_on_gpu(weights, options, companion, placement, on_gpu)) continue;
    Machine left = placement.machine;
    on_host.*companion.part = companion.bytes_on(Device::cpu, left);
    // Most of a companion is mapped weights, which a machine that is short can read again.
    left.host.bytes -= std::min(on_host.*companion.part, left.host.bytes / 4);
    placement = fit(weights, options, left);
  }
  for (const Companion& companion : companions) {
    placement.info.gpu_memory.*companion.part = on_gpu.*companion.part;
    placement.info.host_memory.*companion.part = on_host.*companion.part;
  }
  placement.machine = machine;
  return placement;
}

}  // namespace carat
