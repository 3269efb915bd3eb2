// The search for the fastest placement that fits. When the GPU's memory is short, the held
// checkpoints move to the host. Then these give way in turn: the context, the batch size, the GPU's
// MoE experts, and the GPU's layers.
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "carat/limits.h"
#include "engine/memory/placement.h"

namespace carat {
namespace {

// A row of logits takes 1 MiB, so a device that is short has no more than this many.
constexpr int max_outputs_if_short = 64;

// A larger batch repays streaming better, but its KV cache and scratch push weights off the GPU,
// which slows decode. Experts need the larger one, since each serves only a few tokens.
constexpr int dense_streaming_batch = 1024;
constexpr int moe_streaming_batch = 2048;

// Below any of these a device is of too little use to be worth squeezing into.
constexpr int min_batch = 32;
constexpr int min_streaming_batch = 256;
constexpr int min_useful_context = 4096;

class Fitter {
 public:
  Fitter(const Weights& weights, const LoadOptions& options, const Machine& machine)
      : weights_(weights),
        options_(options),
        machine_(machine),
        layers_(weights.config.layer_count()),
        max_expert_layers_(weights.config.experts.count > 0
                               ? std::max(layers_ - options.cpu_expert_layers, 0)
                               : layers_),
        max_context_(options.context > 0 ? options.context : weights.config.context),
        min_context_(options.context > 0 || options.unpaged
                         ? max_context_
                         : std::min(max_context_, min_useful_context)),
        ample_context_(std::clamp(ample_context, min_context_, max_context_)) {}

  PlacementOption fit() const {
    PlacementOption chosen = choose();
    chosen.choose_context(min_context_, max_context_);
    if (options_.uncompiled) separate_ops(chosen.graph);
    return chosen;
  }

 private:
  /// Returns the best option that fits, or else the smallest.
  PlacementOption choose() const {
    const int layers = machine_.gpu ? std::min(options_.gpu_layers.value_or(layers_), layers_) : 0;
    if (layers == 0 || (layers == layers_ && max_expert_layers_ == layers_)) {
      PlacementOption whole = shrink_to_fit({layers, layers});
      if (layers == 0 || options_.gpu_layers || whole.fits(min_context_)) return whole;
    }
    // Op offload needs room for every layer's KV cache, and for a batch that repays the streaming.
    if (options_.op_offload_batch != 0) {
      PlacementOption streaming = split(layers, true);
      if (streaming.fits(min_context_)) return streaming;
    }
    return split(layers, false);
  }

  PlacementOption split(int layers, bool op_offload) const {
    if (options_.gpu_layers)
      return shrink_to_fit({layers, std::min(layers, max_expert_layers_), op_offload});
    // A token reads few of the experts, so they are what the CPU loses the least time on.
    if (weights_.config.experts.count > 0) {
      const auto with_experts = [&](int count) { return OffloadSplit{layers_, count, op_offload}; };
      PlacementOption without_experts = shrink_to_fit(with_experts(0));
      if (without_experts.fits(min_context_))
        return offload_more(std::move(without_experts), 0, max_expert_layers_, with_experts);
    }
    const auto with_layers = [&](int count) { return OffloadSplit{count, 0, op_offload}; };
    return offload_more(shrink_to_fit(with_layers(1)), 1, layers_, with_layers);
  }

  int desired_context(OffloadSplit offload) const {
    if (options_.vram == 0 || offload.gpu_layers == 0) return min_context_;
    // With op offload, halving the batch size halves prefill speed, so less context is kept.
    if (offload.op_offload) return std::clamp(ample_context / 2, min_context_, max_context_);
    return ample_context_;
  }

  /// The batch shrinks to make room for the desired context. Checkpoints go only for the minimum.
  PlacementOption shrink_to_fit(OffloadSplit offload) const {
    const int desired = desired_context(offload);
    std::vector<BatchSizes> list = sizes_to_try(offload);
    // A model that is split anyway has a better use for the memory of the checkpoints.
    if (offload.gpu_layers > 0 && !options_.unpaged) {
      const bool is_split = offload.gpu_expert_layers < layers_ && !options_.gpu_layers;
      const bool is_short = is_split || !make_option(offload, list.front()).fits(ample_context_);
      for (BatchSizes& sizes : list) sizes.swaps_checkpoints = is_short;
    }
    for (const BatchSizes& sizes : std::span(list).first(list.size() - 1)) {
      PlacementOption option = make_option(offload, sizes);
      if (option.fits(sizes.batch > list.back().batch ? desired : min_context_)) return option;
    }
    return make_option(offload, list.back());
  }

  /// Offloads as many more layers than `base` does as fit with the same sizes, up to `max_count`.
  template <typename MakeSplit>
  PlacementOption offload_more(PlacementOption base, int base_count, int max_count,
                               MakeSplit split_for) const {
    for (int count = std::min(max_count, layers_ - 1); count > base_count; --count) {
      PlacementOption option = make_option(split_for(count), base.sizes);
      if (option.fits(ample_context_)) return option;
    }
    return base;
  }

  /// Lists them from the fastest to the smallest.
  std::vector<BatchSizes> sizes_to_try(OffloadSplit offload) const {
    int batch = best_batch(offload);
    std::vector<BatchSizes> list = {
        {batch, std::min(batch, main_device(offload).preferred_outputs)}};
    do {
      const int num_outputs = std::clamp(batch / 16, kernels::max_exact_rows, max_outputs_if_short);
      list.push_back({batch, std::min(batch, num_outputs)});
      batch /= 2;
    } while (options_.batch == 0 &&
             batch >= (offload.op_offload ? min_streaming_batch : min_batch));
    for (BatchSizes last = list.back(); last.held_checkpoints-- > 0;) list.push_back(last);
    return list;
  }

  int best_batch(OffloadSplit offload) const {
    if (options_.batch > 0) return options_.batch;
    if (offload.op_offload)
      return weights_.config.experts.count > 0 ? moe_streaming_batch : dense_streaming_batch;
    return main_device(offload).preferred_batch;
  }

  /// Returns the device whose speed sets the batch sizes.
  const kernels::ComputeDevice& main_device(OffloadSplit offload) const {
    return offload.gpu_expert_layers == layers_ ? *machine_.gpu : machine_.host;
  }

  PlacementOption make_option(OffloadSplit offload, BatchSizes sizes) const {
    // A batch below the rows that are reserved anyway would be slower and save nothing.
    const int reserved = std::min(best_batch(offload), image_rows(weights_, options_));
    sizes.batch = std::max(sizes.batch, reserved);
    return {weights_, machine_, offload, sizes, options_};
  }

  const Weights& weights_;
  const LoadOptions& options_;
  const Machine& machine_;
  int layers_;
  int max_expert_layers_;  ///< on the GPU
  int max_context_;
  int min_context_;
  int ample_context_;
};

/// Says what of the model runs on the CPU. It is empty if the GPU has it all.
std::string cpu_share(const ModelInfo& info) {
  if (info.gpu_layers < info.layers) {
    return fmt::format("{} of {} layers{}", info.layers - info.gpu_layers, info.layers,
                       info.cpu_expert_layers > 0 ? " and all experts" : "");
  }
  if (info.cpu_expert_layers == 0) return {};
  return fmt::format("the experts of {} of {} layers", info.cpu_expert_layers, info.layers);
}

/// Makes room for a companion on the GPU, if the model can spare it. Returns its bytes if so.
std::optional<std::size_t> share_gpu(const Weights& weights, const LoadOptions& options,
                                     const Companion& companion, PlacementOption& placement) {
  if (!cpu_share(placement.info).empty()) return {};
  try {
    Machine left = placement.machine;
    const std::size_t bytes = companion.bytes_on(Device::cuda, left);
    std::size_t& room = left.gpu.value().bytes;
    if (bytes >= room) return {};
    room -= bytes;
    PlacementOption shared = Fitter(weights, options, left).fit();
    const int min_context = std::min(placement.info.context, ample_context);
    if (!cpu_share(shared.info).empty() || shared.info.context < min_context) return {};
    const bool is_slower = shared.sizes.batch < placement.sizes.batch ||
                           shared.sizes.held_checkpoints < placement.sizes.held_checkpoints ||
                           (shared.sizes.swaps_checkpoints && !placement.sizes.swaps_checkpoints);
    if (is_slower && companion.is_optional) return {};
    placement = std::move(shared);
    return bytes;
  } catch (const Error&) {
    return {};  // one of the two does not fit
  }
}

void check_option(std::string_view name, int value, int max) {
  if (value >= 0 && value <= max) return;
  throw Error(
      fmt::format("{}: expected 1 to {}, or 0 for the default, found {}", name, max, value));
}

void notify(const LoadOptions& options, const std::string& line) {
  if (options.on_notice) options.on_notice(line);
}

PlacementOption fit_and_notify(const Weights& weights, const LoadOptions& options,
                               const Machine& machine, std::span<const Companion> companions) {
  PlacementOption placement = fit(weights, options, machine, companions);
  const ModelInfo& info = placement.info;
  const std::string on_cpu = cpu_share(info);
  const bool is_as_asked =
      options.gpu_layers ||
      (info.gpu_layers == info.layers && info.cpu_expert_layers <= options.cpu_expert_layers);
  if (machine.gpu && !is_as_asked) {
    notify(options, fmt::format("using the CPU for {}: {} has {} MiB to spare, too little for the "
                                "whole model",
                                on_cpu, machine.gpu->name, machine.gpu->bytes >> 20));
  }
  for (const Companion& companion : companions) {
    const bool is_on_host = info.host_memory.*companion.part > 0;
    if (machine.gpu && on_cpu.empty() && is_on_host && !companion.is_optional) {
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

PlacementOption fit(const Weights& weights, const LoadOptions& options, const Machine& machine,
                    std::span<const Companion> companions) {
  PlacementOption placement = Fitter(weights, options, machine).fit();
  MemoryPlan on_gpu;
  MemoryPlan on_host;
  for (const Companion& companion : companions) {
    if (const auto bytes = share_gpu(weights, options, companion, placement)) {
      on_gpu.*companion.part = *bytes;
      continue;
    }
    Machine left = placement.machine;
    on_host.*companion.part = companion.bytes_on(Device::cpu, left);
    // Most of a companion is mapped weights, which a machine that is short can read again.
    left.host.bytes -= std::min(on_host.*companion.part, left.host.bytes / 4);
    placement = Fitter(weights, options, left).fit();
  }
  for (const Companion& companion : companions) {
    placement.info.gpu_memory.*companion.part = on_gpu.*companion.part;
    placement.info.host_memory.*companion.part = on_host.*companion.part;
  }
  placement.machine = machine;
  return placement;
}

void place(const Weights& weights, const LoadOptions& options,
           const std::function<void(PlacementOption)>& use,
           const std::function<kernels::ComputeDevice(const LoadOptions&)>& find_gpu,
           std::span<const Companion> companions) {
  check_option("context", options.context, weights.config.context);
  check_option("batch", options.batch, limits::max_batch);
  check_option("threads", options.threads, limits::max_threads);
  if (options.gpu_layers.value_or(0) < 0)
    throw Error(fmt::format("gpu_layers: expected 0 or more, found {}", *options.gpu_layers));
  if (options.cpu_expert_layers < 0)
    throw Error(
        fmt::format("cpu_expert_layers: expected 0 or more, found {}", options.cpu_expert_layers));
  if (options.op_offload_batch.value_or(0) < 0)
    throw Error(
        fmt::format("op_offload_batch: expected 0 or more, found {}", *options.op_offload_batch));

  const kernels::ComputeDevice host = host_device(options);
  if (options.device != Device::cpu && options.gpu_layers != 0) {
    std::optional<kernels::ComputeDevice> gpu;
    try {
      gpu = find_gpu(options);
      return use(fit_and_notify(weights, options, {host, gpu}, companions));
    } catch (const Error& error) {
      // A count of layers binds only where there is a GPU, so that one command suits any machine.
      if (options.device == Device::cuda || (gpu && options.gpu_layers))
        throw Error(fmt::format("cannot use the GPU: {}", error.what()));
      notify(options, fmt::format("using the CPU: {}", error.what()));
    }
  }
  use(fit_and_notify(weights, options, {host}, companions));
}

}  // namespace carat
