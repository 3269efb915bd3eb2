#include "engine/memory/placement.h"

#include <fmt/format.h>

#include "kernels/split/backend.h"

namespace carat {
namespace {

constexpr int max_batch = 16384;
constexpr int max_threads = 1024;

void check_option(std::string_view name, int value, int max) {
  if (value < 0 || value > max)
    throw Error(
        fmt::format("{}: expected 1 to {}, or 0 for the default, found {}", name, max, value));
}

void notify(const LoadOptions& options, const std::string& line) {
  if (options.on_notice) options.on_notice(line);
}

/// Empty if the GPU has it all.
std::string cpu_share(const ModelInfo& info) {
  if (info.gpu_layers < info.layers) {
    return fmt::format("{} of {} layers{}", info.layers - info.gpu_layers, info.layers,
                       info.cpu_expert_layers > 0 ? " and all experts" : "");
  }
  if (info.cpu_expert_layers == 0) return {};
  return fmt::format("the experts of {} of {} layers", info.cpu_expert_layers, info.layers);
}

Placement fit_and_tell(const Weights& weights, const LoadOptions& options, const Machine& machine,
                       std::span<const Companion> companions) {
  Placement placement = fit(weights, options, machine, companions);
  const ModelInfo& info = placement.info;
  if (const std::string share = cpu_share(info);
      machine.gpu && !options.gpu_layers && !share.empty()) {
    notify(options, fmt::format("using the CPU for {}: {} has {} MiB to spare, too little for the "
                                "whole model",
                                share, machine.gpu->name, machine.gpu->bytes >> 20));
  }
  for (const Companion& companion : companions) {
    if (machine.gpu && cpu_share(info).empty() && info.host_memory.*companion.part > 0 &&
        !companion.name.empty()) {
      notify(options, fmt::format("using the CPU for {}: {} has no room beside the model",
                                  companion.name, machine.gpu->name));
    }
  }
  if (info.host_memory.resident > machine.host.bytes) {
    notify(options, fmt::format("the CPU's weights take {} MiB and {} has {} MiB, so they will be "
                                "read from the disk again and again",
                                info.host_memory.resident >> 20, machine.host.name,
                                machine.host.bytes >> 20));
  }
  return placement;
}

}  // namespace

std::unique_ptr<kernels::Backend> Placement::make_backend() const {
  return kernels::split::make_backend(
      graph.program, graph.sides, [this](auto side, const kernels::Program& part) {
        return make_observed_backend(graph, side, part, machine[side].make_backend);
      });
}

void place(const Weights& weights, const LoadOptions& options,
           const std::function<void(Placement)>& use,
           const std::function<Hardware(const LoadOptions&)>& find_gpu,
           std::span<const Companion> companions) {
  check_option("context", options.context, weights.shape.context);
  check_option("batch", options.batch, max_batch);
  check_option("threads", options.threads, max_threads);
  if (options.gpu_layers.value_or(0) < 0)
    throw Error(fmt::format("gpu_layers: expected 0 or more, found {}", *options.gpu_layers));

  const Hardware host = host_hardware(options);
  if (options.device != Device::cpu && options.gpu_layers != 0) {
    std::optional<Hardware> gpu;
    try {
      gpu = find_gpu(options);
      return use(fit_and_tell(weights, options, {host, gpu}, companions));
    } catch (const Error& error) {
      // A count of layers binds only where there is a GPU, so that one command suits any machine.
      if (options.device == Device::cuda || (gpu && options.gpu_layers))
        throw Error(fmt::format("cannot use the GPU: {}", error.what()));
      notify(options, fmt::format("using the CPU: {}", error.what()));
    }
  }
  use(fit_and_tell(weights, options, {host}, companions));
}

}  // namespace carat
